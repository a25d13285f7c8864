#pragma once

#include <cstdint>

#include "backends/cuda/gemm/gating.h"
#include "backends/cuda/plans/mixed_layout.h"
#include "backends/cuda/queue.h"
#include "backends/cuda/weights/packed_weight.h"
#include "core/matrix.h"
#include "ops/values.h"

/// Whether cuBLASLt takes a scale for each row of an FP8 operand.
#define SAILFIN_CUBLAS_SCALES_ROWS (CUDART_VERSION >= 12090)

namespace sailfin::cuda {

enum class OutputKind { kPlain, kSwiGlu, kFloat32 };

struct GemmOutput {
  void* data;
  /// That of one expert after another.
  const float* bias;
  OutputKind kind;
  int tokens;
  /// Of the weight, and of the output.
  int rows;
  std::int64_t width;
  /// If it is set, a gated output is rounded to FP8 with its expert's scale from here, which also
  /// goes to `token_scales`.
  const float* fixed_scales;
  float* token_scales;
  GatingTerms gating;
};

/// Adjacent rows of a grouped product's input and output that fill at most one tile.
struct alignas(16) Segment {
  int expert;
  int first_token;
  int end_token;
};

/// What makes a product grouped: each segment is multiplied by its own expert.
struct Grouping {
  /// On the device, and null for a plain product.
  const Segment* segments;
  const int* segment_count;
  /// The most tokens in a segment.
  int longest;
  /// For each row of the output, that of the input, or null if they are the same.
  const std::int32_t* sources;
  /// Whether the kernel just before may have written all that.
  bool is_fresh;
  // From one expert to the next.
  std::int64_t expert_bytes;
  std::int64_t expert_scales;
};

/// Ops::linear as a kernel sees it, with the input in the form that the weight takes.
struct Product {
  /// The model's.
  DType type;
  Operands operands;
  Matrix input;
  /// For an FP8 input.
  const float* token_scales;
  // As in PackedWeight.
  Matrix weight;
  const float* weight_scales;
  const void* narrow_bias;
  MixedLayout layout;
  GemmOutput output;
  Grouping grouping;
};

/// A plain product. `input` is what needs no more preparing.
Product describe_product(const PackedWeight& weight, const Activation& input,
                         const Activation& result);

GemmShape shape_of(const Product& product);
/// What it says of the weight alone.
GemmShape shape_of(const PackedWeight& weight, std::int64_t tokens);

}  // namespace sailfin::cuda
