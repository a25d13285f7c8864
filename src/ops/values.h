#pragma once

// What one op hands to the next. The caller makes the value on the host, from what the weights say
// that they take, and gives the same one to the op that writes it and to the op that reads it. An
// op that is put between the two gets its input from matrix(), which throws if a fusion has left
// something else there.

#include "core/matrix.h"
#include "ops/weights.h"

namespace sailfin {

class ExpertWeights;

/// The input of a GEMM, which the op before it may already have quantized.
class Activation {
 public:
  Activation() = default;
  /// In any format, it takes no more than `memory`.
  Activation(const Matrix& memory, const ActivationFormat& format = {})
      : memory_(memory), format_(format) {}

  /// Throws Error if the values are quantized.
  const Matrix& matrix() const;
  /// The room and the shape, whatever the format.
  const Matrix& memory() const { return memory_; }
  const ActivationFormat& format() const { return format_; }

  // In FP8, each value is its code times its row's scale.
  Matrix codes() const { return {memory_.data, DType::kFloat8, memory_.rows, memory_.columns}; }
  float* scales() const { return static_cast<float*>(codes().slice(memory_.rows, 0).data); }

 private:
  Matrix memory_;
  ActivationFormat format_;
};

/// A sublayer's output on its way into the residual: a matrix, or a sum over experts that
/// Ops::add_norm has still to make.
class Partial {
 public:
  Partial() = default;
  Partial(const Matrix& memory) : memory_(memory) {}
  /// For an Ops::moe that ends in `down`. The sum is pending if the back end can leave it to the
  /// norm. Its terms then lie in the workspace until the next Ops::moe.
  Partial(const Matrix& memory, const ExpertWeights& down);

  /// Throws Error if the sum is pending.
  const Matrix& matrix() const;
  /// The room and the shape, whether or not it is.
  const Matrix& memory() const { return memory_; }
  bool is_pending() const { return experts_ != nullptr; }

  /// Throws Error if it is a pending sum, and not the same as `written`.
  void check_is(const Partial& written) const;

 private:
  Matrix memory_;
  const ExpertWeights* experts_ = nullptr;
};

/// Throws Error unless a GEMM with `weight` can read `input` and write `output`.
void check_formats(const Activation& input, const Weight& weight, const Activation& output);

}  // namespace sailfin
