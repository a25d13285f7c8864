#pragma once

// The sublayers that only Gemma 4 has.

#include "models/layers/moe.h"

namespace sailfin {

/// Experts, and an MLP beside them. The two and the router each read a norm of their own, and the
/// two outputs each pass one before they are added. It must follow a Sandwich, and be in one.
struct ParallelMoeSpec : MoeSpec {
  MlpSpec mlp;

  // NOLINTBEGIN(bugprone-derived-method-shadowing-base-method): SublayerSpec knows the type.
  std::optional<std::string> obstacle(const Partition& partition) const;
  std::unique_ptr<Sublayer> build(Builder& builder, const std::string& layer) const;
  // NOLINTEND(bugprone-derived-method-shadowing-base-method)
};

/// Comes first in the model, and adds nothing to the residual. It gives each token an input for
/// each layer, from a table of their own and from a projection of the embedding.
struct LayerInputsSpec {
  /// Of one layer's input.
  std::int32_t width = 0;
  std::int32_t vocab_size = 0;

  std::optional<std::string> obstacle(const Partition& partition) const;
  std::unique_ptr<Sublayer> build(Builder& builder, const std::string& layer) const;
};

/// projection(GELU(gate(x)) * that layer's input), of the residual itself. It must follow a
/// Sandwich.
struct LayerInputGateSpec {
  std::int32_t width = 0;
  std::int32_t layer_index = 0;

  std::optional<std::string> obstacle(const Partition& partition) const;
  std::unique_ptr<Sublayer> build(Builder& builder, const std::string& layer) const;
};

}  // namespace sailfin
