#include "engine/step_cost.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "models/layers/moe.h"

namespace sailfin {

StepCost::Speeds StepCost::speeds_of(DeviceKind device) {
  // A few cores of a laptop, and an H200, on which arithmetic partly hides behind the reading.
  if (device == DeviceKind::kCpu)
    return {.bytes = 20e9,
            .flops = 80e9,
            .seconds_per_layer = 40e-6,
            .gemm = 140e9,
            .fp8_gemm = 140e9,
            .attention = 80e9};
  return {.bytes = 4.3e12,
          .flops = 900e12,
          .seconds_per_layer = 15e-6,
          .gemm = 680e12,
          .fp8_gemm = 1080e12,
          .attention = 580e12};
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
  double window_layers = 0;
  for (const CacheNeed& need : cache_needs(model, options)) {
    state_bytes_ += static_cast<double>(need.state_bytes);
    if (need.state_bytes > 0) --attention_layers;
    // What a window reads does not grow with the context.
    if (need.window > 0) {
      window_ = std::max(window_, need.window);
      ++window_layers;
    } else {
      cache_bytes_ = std::accumulate(need.planes.begin(), need.planes.end(), cache_bytes_);
    }
  }
  window_share_ = window_layers / attention_layers;
  const std::vector<AttentionShape> shapes = attention_shapes(model, options);
  for (const AttentionShape& shape : shapes) {
    sparse_keys_ = std::max(sparse_keys_, shape.sparse.blocks * shape.sparse.block_size);
  }
  const AttentionShape& shape = shapes.front();
  // A latent is both key and value. Only a GPU expands it for prefills.
  const auto [rope_dim, key_dim, value_dim] = shape.latent;
  const double flops_per_dim = 2 * shape.query_heads * attention_layers;
  attention_flops_ = flops_per_dim * (2 * shape.head_dim + rope_dim);
  const bool expands = shape.is_latent() && options.planner->kind() != DeviceKind::kCpu;
  prefill_flops_ = expands ? flops_per_dim * (rope_dim + key_dim + value_dim) : attention_flops_;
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

double StepCost::chunk_seconds(int start, int rows) const {
  // A selected key takes twice a dense one's time, and the indexer this share for every key.
  constexpr double kIndexShare = 0.08;
  const double context = start + rows / 2.0;
  double keys = std::lerp(context, std::min<double>(context, window_), window_share_);
  if (sparse_keys_ > 0) keys = 2 * std::min<double>(keys, sparse_keys_) + kIndexShare * keys;
  const double row = gemm_seconds(weights_.dense) +
                     gemm_seconds(weights_.experts) * expert_share_ * dp_size_ +
                     prefill_flops_ * keys / speeds_.attention;
  return row * rows + (state_bytes_ + cache_bytes_ * start) / speeds_.bytes;
}

double StepCost::tower_seconds(const TowerSpec& tower, int tokens) const {
  const auto patches = static_cast<double>(tokens * tower.patches_per_token());
  const auto queries = static_cast<double>(tower.query_width());
  const double mlp = static_cast<double>(tower.names.up.size() + 1) * tower.intermediate;
  const double weights = (static_cast<double>(tower.qkv_width()) + queries + mlp) * tower.hidden;
  return tower.layers * patches *
         (2 * weights / speeds_.gemm + 4 * queries * patches / speeds_.attention);
}

double StepCost::empty_seconds() const {
  const std::size_t bytes = weights_.dense.bytes + weights_.experts.bytes;
  return layers_ * speeds_.seconds_per_layer + bytes / speeds_.bytes;
}

/// For one row.
double StepCost::gemm_seconds(const WeightCensus::Part& weights) const {
  // Narrower weights are widened to 16 bits.
  const bool is_fp8 = weights.bytes >= weights.values && weights.bytes < 1.5 * weights.values;
  return 2 * weights.values / (is_fp8 ? speeds_.fp8_gemm : speeds_.gemm);
}

}  // namespace sailfin
