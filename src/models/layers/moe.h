#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "models/layers/mlp.h"
#include "models/loader.h"
#include "models/micro_batch.h"

namespace sailfin {

/// A router, its experts and perhaps a shared one, in the place of an MLP. `layer` is the decoder
/// layer's module.
class MoeLayer {
 public:
  MoeLayer(Loader& loader, const std::string& layer, const ModelSpec& config, const Shard& shard);

  /// Those that the constructor loads.
  static std::vector<WeightRequest> weights(const TensorSource& tensors, const std::string& layer,
                                            const ModelSpec& config, const Shard& shard);

  /// The layer must stay where it is.
  void add_stages(std::vector<Stage>& stages) const;

  /// It is plain, as both the router and the experts read it.
  SublayerInput input() const { return {.is_gathered = partition_.dp_size > 1}; }

 private:
  /// The work on this DP rank's own tokens.
  void share_and_route(MicroBatch& batch) const;
  void run_experts(const MicroBatch& batch, const Matrix& input, const std::int32_t* cache_slots,
                   const Partial& output) const;
  void dispatch(MicroBatch& batch) const;
  void combine(MicroBatch& batch) const;

  Partition partition_;
  Routing routing_;
  const std::int32_t* expert_map_;
  /// As RouteToRanksArgs::holders, if there are several DP ranks.
  const std::int32_t* holders_ = nullptr;
  const Weight* gate_ = nullptr;
  const ExpertWeights* gate_up_proj_ = nullptr;
  const ExpertWeights* down_proj_ = nullptr;
  std::optional<GatedMlp> shared_experts_;
};

}  // namespace sailfin
