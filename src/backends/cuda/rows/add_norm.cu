// residual += partial; output = rms_norm(residual). One block holds one row in registers.
// It can add up the experts of a MoE layer first, and round its output for an FP8 product.

#include "backends/cuda/moe/combination.cuh"
#include "backends/cuda/ptx/dependent_launch.cuh"
#include "backends/cuda/rows/row_norm.cuh"

namespace sailfin::cuda {
namespace {

struct NormParams {
  NormRows rows;
  Combination parts;
};

/// Unless it is told that one block will do, the compiler saves registers by loading the experts'
/// rows one after another.
template <typename T, int kVectors, bool kRounds, bool kCombines>
__global__ void __launch_bounds__(kMaxNormThreads, kCombines ? 1 : 0)
    add_norm(const __grid_constant__ NormParams params) {
  release_successor();
  const std::int64_t row = blockIdx.x;
  RowNorm<T, kVectors, WholeBlock> norm(params.rows, kRounds);
  const Combiner combiner(params.parts, row);
  wait_for_predecessor();

  const uint4* partial = params.rows.partial;
  uint4 partials[kVectors];
  norm.load(row, [&](int i, int place) {
    if (!kCombines && partial != nullptr)
      partials[i] = partial[row * params.rows.row_vectors + place];
  });
  if constexpr (kCombines) combiner.sum<T>(threadIdx.x, blockDim.x, partials);
  norm.finish(row, partials);
}

template <typename T, bool kRounds>
auto find_kernel(bool is_narrow, const Combination& parts) {
  if (parts.top_k > 0) return add_norm<T, kNarrowVectors, kRounds, true>;
  return is_narrow ? add_norm<T, kNarrowVectors, kRounds, false>
                   : add_norm<T, kWideVectors, kRounds, false>;
}

}  // namespace

void launch_add_norm(const Queue& queue, const AddNormArgs& args, const Combination& parts) {
  const NormParams params = {NormRows(args), parts};
  const NormRows& rows = params.rows;
  const Matrix& output = args.output.memory();
  with_element(output.type, [&]<typename T>() {
    const auto kernel = rows.rounds() ? find_kernel<T, true>(rows.is_narrow(), parts)
                                      : find_kernel<T, false>(rows.is_narrow(), parts);
    launch(queue, kernel, {static_cast<unsigned>(output.rows), rows.threads()}, params);
  });
}

}  // namespace sailfin::cuda
