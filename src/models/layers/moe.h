#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "models/sublayer.h"

namespace sailfin {

/// What a family's checkpoints call a layer's mixture of experts, and each expert's projections.
struct MoeNames {
  std::string_view block = "mlp";
  std::string_view gate = "gate_proj";
  std::string_view up = "up_proj";
  std::string_view down = "down_proj";
  std::string_view shared = "shared_experts";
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

  /// Those that a rank holds, whole or in part.
  Range experts_of(const Partition& partition) const;

  std::optional<std::string> obstacle(const Partition& partition) const;
  std::unique_ptr<Sublayer> build(Builder& builder, const std::string& layer) const;
};

}  // namespace sailfin
