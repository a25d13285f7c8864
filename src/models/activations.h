#pragma once

#include <cstddef>
#include <cstdint>

#include "core/matrix.h"
#include "models/model.h"

namespace sailfin {

/// What flows between the ops of a forward pass, one row for each token. All layers share it.
struct Activations {
  Matrix residual;
  /// The input of a sublayer, and in the end that of the head.
  Matrix normed;
  /// A sublayer's output, until it joins the residual.
  Matrix partial;
  Matrix qkv;
  Matrix attended;
  Matrix gated;
  /// float32, with a column for each expert.
  Matrix router_logits;

  Activations first_rows(std::int64_t count) const;
};

/// The memory of a model's activations and logits, for the largest step.
class ActivationBuffers {
 public:
  /// Zeroes the memory: attention leaves padding rows unwritten, and they must be finite.
  ActivationBuffers(const ModelConfig& config, const ModelOptions& options);

  static std::size_t bytes(const ModelConfig& config, const ModelOptions& options);

  Activations tokens;
  /// The rows of `tokens.normed` whose logits are wanted.
  Matrix chosen;
  Matrix logits;

 private:
  ActivationBuffers() = default;
  /// Places the matrices from `start` on, which may be null. Returns the size of them all.
  std::size_t lay_out(const ModelConfig& config, const ModelOptions& options, std::byte* start);

  Buffer memory_;
};

}  // namespace sailfin
