#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "models/layers/mlp.h"
#include "models/sublayer.h"

namespace sailfin {

/// What a family's checkpoints call a layer's mixture of experts, and each expert's projections.
struct MoeNames {
  /// Empty if its modules lie in the layer itself.
  std::string_view block = "mlp";
  std::string_view gate = "gate_proj";
  std::string_view up = "up_proj";
  std::string_view down = "down_proj";
  std::string_view shared = "shared_experts";
  std::string_view router = "gate";
  std::string_view norm = kFeedForwardNorm;
  /// That of Routing::selection_bias.
  std::string_view bias = "e_score_correction_bias";
  /// The same if transformers has renamed the block.
  std::string_view renamed_bias = "gate.e_score_correction_bias";
  /// That of Routing::expert_scales, if there are any.
  std::string_view expert_scales;
};

/// A router, its experts and perhaps a shared one, in the place of an MLP.
struct MoeSpec {
  Routing routing;
  /// Of one expert.
  std::int32_t intermediate_size = 0;
  MoeNames names;
  Gating gating;
  NormSpec norm;
  /// Whether the checkpoint has a Routing::selection_bias.
  bool has_selection_bias = false;
  /// The intermediate size of an expert that all tokens take, or zero. It is divided as an MLP is.
  std::int32_t shared_size = 0;
  /// Whether `shared_expert_gate` weighs that expert's output.
  bool has_shared_gate = false;
  /// Of the router and of the experts' projections.
  bool has_biases = false;
  /// As in StackedTensor.
  bool is_interleaved = false;

  /// Those that a rank holds, whole or in part.
  Range experts_of(const Partition& partition) const;

  std::optional<std::string> obstacle(const Partition& partition) const;
  std::unique_ptr<Sublayer> build(Builder& builder, const std::string& layer) const;
};

struct ExpertPlace;

class Moe : public Sublayer {
 public:
  Moe(Builder& builder, const std::string& layer, const MoeSpec& spec);

  /// It is plain, as both the router and the experts read it.
  SublayerInput input() const override { return {.is_gathered = partition_.dp_size > 1}; }
  void add_stages(Stages& stages) const override;

 protected:
  /// A variant may queue work of its own on this DP rank's tokens, and route by another input.
  virtual Activation router_input(const MicroBatch& batch) const { return batch.input; }

 private:
  void add_experts(Builder& builder, const MoeSpec& spec, const ExpertPlace& place,
                   const GatedPair<WeightRequest>& shared);

  Matrix logits_of(const MicroBatch& batch) const {
    return narrowed(batch.gathered.logits, gate_->rows);
  }
  /// The work on this DP rank's own tokens.
  void share_and_route(MicroBatch& batch) const;
  void run_experts(const MicroBatch& batch, const Matrix& input, const std::int32_t* cache_slots,
                   const Partial& output) const;
  void dispatch(MicroBatch& batch) const;
  void combine(MicroBatch& batch) const;

  Partition partition_;
  Routing routing_;
  const std::int32_t* expert_map_ = nullptr;
  /// As RouteToRanksArgs::holders, if there are several DP ranks.
  const std::int32_t* holders_ = nullptr;
  const Weight* gate_ = nullptr;
  GatedPair<const ExpertWeights*> experts_;
  // Unless the shared expert is among the others.
  std::optional<GatedMlp> shared_experts_;
  const float* shared_gate_ = nullptr;
};

}  // namespace sailfin
