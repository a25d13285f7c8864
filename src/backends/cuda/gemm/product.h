#pragma once

#include <cstdint>

#include "backends/cuda/plans/mixed_layout.h"
#include "backends/cuda/queue.h"
#include "core/matrix.h"

namespace sailfin::cuda {

enum class OutputKind { kPlain, kSwiGlu, kFloat32 };

struct GemmOutput {
  void* data;
  const float* bias;
  OutputKind kind;
  int tokens;
  /// Of the weight, and of the output.
  int rows;
  std::int64_t width;
};

/// Ops::linear as a kernel sees it, with the input in the form that the weight takes.
struct Product {
  /// The model's.
  DType type;
  Matrix input;
  /// For an FP8 input.
  const float* token_scales;
  // As in PackedWeight.
  Matrix weight;
  const float* weight_scales;
  MixedLayout layout;
  GemmOutput output;
};

/// For mixed operands on any GPU.
void launch_portable_gemm(const Queue& queue, const Product& product);

}  // namespace sailfin::cuda
