#include "models/model_spec.h"

#include <fmt/core.h>

#include "models/layers/delta_net.h"
#include "models/layers/moe.h"
#include "models/sublayer.h"

namespace sailfin {

std::unique_ptr<Sublayer> SublayerSpec::build(Builder& builder, const std::string& layer) const {
  return spec_->build(builder, layer);
}

bool ModelSpec::is_recurrent() const { return find<DeltaNetSpec>() != nullptr; }

bool ModelSpec::has_experts() const { return find<MoeSpec>() != nullptr; }

bool ModelSpec::has_shared_experts() const {
  const auto* moe = find<MoeSpec>();
  return moe != nullptr && moe->shared_size > 0;
}

std::int64_t ModelSpec::local_experts(const Partition& partition) const {
  const auto* moe = find<MoeSpec>();
  return moe == nullptr ? 0 : moe->experts_of(partition).count;
}

std::string ModelSpec::layer_module(std::size_t layer) const {
  return layer == 0 && first_layer_module ? *first_layer_module
                                          : fmt::format("{}layers.{}", body, layer);
}

std::optional<std::string> obstacle(const ModelSpec& model, const Partition& partition) {
  for (const LayerSpec& layer : model.layers) {
    for (const SublayerSpec& sublayer : layer) {
      if (auto reason = sublayer.obstacle(partition)) return reason;
    }
  }
  return partition.obstacle_to_share(model.vocab_size);
}

}  // namespace sailfin
