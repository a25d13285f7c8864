#pragma once

// Ops that take each row on its own.

#include <cstdint>

#include "backends/cuda/queue.h"
#include "ops/ops.h"

namespace sailfin::cuda {

inline constexpr int kWidestNorm = 32768;

/// The input of an FP8 product: each value is its code times its row's scale.
struct Fp8Rows {
  Matrix codes;
  float* scales = nullptr;
  /// That of all rows, or zero if each gets the one that fits its largest value.
  float fixed_scale = 0;
};

/// In the memory of a 16-bit matrix of the same shape, whose width is a multiple of 16.
inline Fp8Rows as_fp8_rows(const Matrix& memory, float fixed_scale) {
  const Matrix codes = {memory.data, DType::kFloat8, memory.rows, memory.columns};
  return {codes, static_cast<float*>(codes.slice(codes.rows, 0).data), fixed_scale};
}

/// output[i] = input[indices[i]]. A negative index stands for `indirect[~index]`.
void launch_copy_rows(const Queue& queue, const Matrix& input, const std::int32_t* indices,
                      const std::int32_t* indirect, const Matrix& output);
void launch_add_norm(const Queue& queue, const AddNormArgs& args);
void launch_quantize_rows(const Queue& queue, const Matrix& input, const Fp8Rows& output);
/// output[row][k] = input[row][order[k]]
void launch_permute_columns(const Queue& queue, const Matrix& input, const std::int32_t* order,
                            const Matrix& output);
void launch_rope_cache(const Queue& queue, const RopeCacheArgs& args);

}  // namespace sailfin::cuda
