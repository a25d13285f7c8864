#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "models/loader.h"
#include "models/pass.h"

namespace sailfin {

/// Which of a layer's experts are on this device.
struct ExpertMap {
  static ExpertMap all_local(GlobalExpertCount experts);

  /// As MoeArgs::expert_map.
  std::vector<std::int32_t> local_of_global;
  LocalExpertCount local_count;
};

/// A router and its experts, in the place of an MLP. `layer` is the decoder layer's module.
class MoeLayer {
 public:
  MoeLayer(Loader& loader, const std::string& layer, const ModelConfig& config,
           const ExpertMap& map);

  /// Those that the constructor loads.
  static std::vector<WeightRequest> weights(const TensorSource& tensors, const std::string& layer,
                                            const ModelConfig& config, const ExpertMap& map);

  void run(const Pass& pass) const;

  /// None, as both the router and the experts read the input.
  const Weight* reader() const { return nullptr; }

 private:
  Routing routing_;
  const std::int32_t* expert_map_;
  const Weight* gate_ = nullptr;
  const ExpertWeights* gate_up_proj_ = nullptr;
  const ExpertWeights* down_proj_ = nullptr;
};

}  // namespace sailfin
