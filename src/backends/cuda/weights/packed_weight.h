#pragma once

#include <cstdint>
#include <memory>
#include <span>

#include "backends/cuda/plans/gemm_plan.h"
#include "backends/cuda/runtime.h"
#include "backends/cuda/weights/uploader.h"
#include "core/matrix.h"
#include "ops/weights.h"

namespace sailfin::cuda {

/// Gate and up alternate in runs of this many rows. A tensor-core fragment holds rows r and r + 8
/// in one thread, so the activation needs no exchange between threads.
inline constexpr int kGateRun = 8;

/// The row of the source that is packed as `row` of `rows`.
constexpr std::int64_t source_row(std::int64_t row, std::int64_t rows, bool is_gated) {
  const std::int64_t run = row / kGateRun;
  return is_gated ? run % 2 * (rows / 2) + run / 2 * kGateRun + row % kGateRun : row;
}

template <typename T>
T* view_of(const Buffer& buffer) {
  return reinterpret_cast<T*>(buffer.get());
}

/// One weight, or a stack of experts whose parts of each buffer follow each other. All that follows
/// the order of the rows is in the packed order.
class PackedWeight final : public Weight {
 public:
  using Weight::Weight;

  /// Unless the operands are mixed. It is row-major, so our kernels and cuBLASLt share one copy.
  Matrix matrix() const {
    return {values.get(), is_fp8(operands) ? DType::kFloat8 : type, experts * rows, code_columns};
  }
  /// Or null.
  const float* bias() const { return view_of<float>(biases); }
  bool is_gated() const { return activation != ActivationFn::kNone; }
  ActivationFormat input_format() const override {
    return is_fp8(operands) ? ActivationFormat{true, view_of<float>(input_scales)}
                            : ActivationFormat();
  }
  /// An epilogue quantizes only with a fixed scale, since one for each token needs whole rows.
  bool can_write(const ActivationFormat& output) const override {
    return !output.is_fp8 || (operands != Operands::kDense && !needs_cublas && is_gated() &&
                              output.fixed_scale != nullptr);
  }
  /// Whether its input must first be rounded or permuted.
  bool needs_prepared_input() const { return is_fp8(operands) || permutation; }
  std::int64_t expert_bytes() const {
    return operands == Operands::kMixed ? layout.bytes() : rows * matrix().row_bytes();
  }
  std::int64_t expert_scales() const {
    const std::int64_t strips = ceil_div(rows, kStripRows);
    return strips *
           (operands == Operands::kFp8Blocks ? 2 * ceil_div(columns, kChunkColumns) : kStripRows);
  }

  std::int64_t experts = 1;
  Operands operands = Operands::kDense;
  /// FP8 without wgmma: no kernel of ours takes it for many tokens.
  bool needs_cublas = false;
  Buffer values;
  Buffer biases;
  /// The same in the weight's type, for cuBLASLt, unless it is quantized or a stack.
  Buffer narrow_biases;
  /// Floats that the sums of a quantized weight are multiplied by: one for each row of whole
  /// strips, or for kFp8Blocks [strip][block of columns][half of the strip].
  Buffer scales;
  /// For FP8: a float for each expert, or null if each token finds its own.
  Buffer input_scales;
  // For mixed operands.
  MixedLayout layout;
  /// As QuantizedWeight::permutation, or null.
  Buffer permutation;
};

std::unique_ptr<PackedWeight> pack_stack(const Gpu& gpu, CudaStream& stream, Uploader& uploader,
                                         std::span<const WeightSource> sources,
                                         bool may_use_cublas);

/// Fills the place of `upload` with values uniform in +-bound.
void launch_random_fill(cudaStream_t stream, const Upload& upload, float bound, std::uint64_t seed);

}  // namespace sailfin::cuda
