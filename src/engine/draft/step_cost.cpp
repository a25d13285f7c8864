#include "engine/draft/step_cost.h"

#include <cmath>
#include <numeric>

#include "models/layers/moe.h"

namespace sailfin {

StepCost::Speeds StepCost::speeds_of(DeviceKind device) {
  // A few cores of a laptop, and an H200, on which arithmetic partly hides behind the reading.
  if (device == DeviceKind::kCpu) return {.bytes = 20e9, .flops = 80e9, .seconds_per_layer = 40e-6};
  return {.bytes = 4.3e12, .flops = 900e12, .seconds_per_layer = 15e-6};
}

StepCost::StepCost(const ModelSpec& model, const WeightCensus& weights, const ModelOptions& options)
    : speeds_(speeds_of(options.planner->kind())),
      weights_(weights),
      layers_(static_cast<double>(model.layers.size())),
      dp_size_(options.partition.dp_size) {
  if (const auto* moe = model.find<MoeSpec>()) {
    expert_share_ = static_cast<double>(moe->routing.top_k) / moe->routing.experts.value;
  }
  double attention_layers = layers_;
  for (const CacheNeed& need : cache_needs(model, options)) {
    state_bytes_ += static_cast<double>(need.state_bytes);
    if (need.state_bytes > 0) --attention_layers;
    // What a window reads does not grow with the context.
    if (need.window > 0) continue;
    cache_bytes_ = std::accumulate(need.planes.begin(), need.planes.end(), cache_bytes_);
  }
  const AttentionShape shape = attention_shapes(model, options).front();
  constexpr double kFlopsPerValue = 4;
  attention_flops_ = kFlopsPerValue * shape.query_heads * shape.head_dim * attention_layers;
}

double StepCost::seconds(int sequences, int rows, int length, double read_share) const {
  const double own_rows = static_cast<double>(sequences) * rows;
  const double routed_rows = own_rows * dp_size_;
  const double reached = expert_share_ > 0 ? 1 - std::pow(1 - expert_share_, routed_rows) : 0;
  const double bytes = weights_.dense.bytes + weights_.experts.bytes * reached +
                       (state_bytes_ + cache_bytes_ * length * read_share) * sequences;
  const double flops = (2 * weights_.dense.values + attention_flops_ * length) * own_rows +
                       2 * weights_.experts.values * expert_share_ * routed_rows;
  return layers_ * speeds_.seconds_per_layer + bytes / speeds_.bytes + flops / speeds_.flops;
}

}  // namespace sailfin
