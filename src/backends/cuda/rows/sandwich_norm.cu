// Ops::sandwich_norm. One block holds one row in registers, in float32 until the residual is
// stored. Like add_norm.cu, it can add up the experts of a MoE layer first, and round its main
// output for an FP8 product.
//
// A small step waits for the instructions of one thread, so each thread takes one vector. Many rows
// need the loads of several blocks on an SM, which only a kernel without the options leaves
// registers for.

#include <algorithm>
#include <type_traits>

#include "backends/cuda/moe/combination.cuh"
#include "backends/cuda/ptx/dependent_launch.cuh"
#include "backends/cuda/rows/row_norm.cuh"

namespace sailfin::cuda {
namespace {

static_assert(kWidestSandwichNorm == kNarrowVectors * kMaxNormThreads * kVectorSize,
              "a block holds a whole row");

struct SandwichParams {
  NormRows rows;
  Combination parts;
  SandwichNormArgs args;
};

/// A thread's vectors of one row. Those past the row's end are zero.
template <int kVectors>
class RowPart {
 public:
  __device__ explicit RowPart(int row_vectors) : row_vectors_(row_vectors) {}

  /// Calls visit(i, place in the row) for each that the row has.
  template <typename Visit>
  __device__ __forceinline__ void for_each(const Visit& visit) const {
#pragma unroll
    for (int i = 0; i < kVectors; ++i) {
      const int place = i * blockDim.x + threadIdx.x;
      if (place < row_vectors_) visit(i, place);
    }
  }

  /// For the whole block. Each call of a kernel needs a `kUse` of its own.
  template <int kUse>
  __device__ __forceinline__ float mean_square() const {
    float squares = 0;
#pragma unroll
    for (const Floats& vector : values) {
      for (const float value : vector.at) squares = fmaf(value, value, squares);
    }
    return combine_block<kUse, WholeBlock>(squares, [](float own) { return sum_lanes(own); }) /
           (row_vectors_ * kVectorSize);
  }

  /// Zeros if the norm has none.
  __device__ __forceinline__ RowPart scales_of(const RmsNorm& norm) const {
    RowPart scales(row_vectors_);
    if (norm.scale == nullptr) return scales;
    for_each([&](int i, int place) {
      scales.values[i] = load_floats(norm.scale + std::int64_t{place} * kVectorSize);
    });
    return scales;
  }

  __device__ __forceinline__ RowPart normed(const RowPart& scales, float mean,
                                            float epsilon) const {
    const float factor = rsqrtf(mean + epsilon);
    RowPart result = *this;
#pragma unroll
    for (int i = 0; i < kVectors * kVectorSize; ++i) result.at(i) *= factor * scales.at(i);
    return result;
  }

  template <int kUse>
  __device__ __forceinline__ void normalize(const RowPart& scales, float epsilon) {
    *this = normed(scales, mean_square<kUse>(), epsilon);
  }

  __device__ __forceinline__ void add(const RowPart& other) {
#pragma unroll
    for (int i = 0; i < kVectors * kVectorSize; ++i) at(i) += other.at(i);
  }

  Floats values[kVectors] = {};

 private:
  __device__ float& at(int i) { return values[i / kVectorSize].at[i % kVectorSize]; }
  __device__ float at(int i) const { return values[i / kVectorSize].at[i % kVectorSize]; }

  int row_vectors_;
};

/// With kIsPlain, there is no side branch and no extra.
template <typename T, bool kCombines, bool kIsPlain = false>
__global__ void __maxnreg__(kIsPlain ? 56 : 64)
    sandwich_norm(const __grid_constant__ SandwichParams params) {
  constexpr int kVectors = kIsPlain ? kNarrowVectors : 1;
  using RowPart = cuda::RowPart<kVectors>;
  release_successor();
  const NormRows& rows = params.rows;
  const SandwichNormArgs& args = params.args;
  const std::int64_t start = std::int64_t{blockIdx.x} * rows.row_vectors;
  const Combiner combiner(params.parts, blockIdx.x);
  const float residual_scale = args.residual_scale == nullptr ? 1 : *args.residual_scale;
  const float output_scale = fixed_scale(rows.rounded, 0);
  RowPart term(rows.row_vectors);
  // No other kernel reads them, so they would come from DRAM one after another.
  const auto prefetch = [&](const RmsNorm& norm) {
    if (norm.scale == nullptr) return;
    term.for_each(
        [&](int, int place) { prefetch_to_l1(norm.scale + std::int64_t{place} * kVectorSize); });
  };
  const RowPart term_scales = term.scales_of(args.term_norm);
  if constexpr (!kIsPlain) {
    prefetch(args.branch_norm);
    prefetch(args.side_norm);
    prefetch(rows.norm);
#pragma unroll
    for (const SandwichNormArgs::Extra& extra : args.extras) prefetch(extra.norm);
  }
  wait_for_predecessor();

  const auto load = [&](const void* matrix, uint4(&vectors)[kVectors]) {
    if (matrix == nullptr) return;
    term.for_each(
        [&](int i, int place) { vectors[i] = static_cast<const uint4*>(matrix)[start + place]; });
  };
  const auto widened = [&](const uint4(&vectors)[kVectors]) {
    RowPart part(rows.row_vectors);
#pragma unroll
    for (int i = 0; i < kVectors; ++i) part.values[i] = unpack<T>(vectors[i]);
    return part;
  };
  const auto store = [&](const RowPart& part, void* matrix) {
    part.for_each([&](int i, int place) {
      static_cast<uint4*>(matrix)[start + place] = pack<T>(part.values[i]);
    });
  };
  const auto round = [](RowPart& part) {
#pragma unroll
    for (Floats& vector : part.values) vector = unpack<T>(pack<T>(vector));
  };
  uint4 partial[kVectors] = {};
  uint4 side[kVectors] = {};
  uint4 residual[kVectors] = {};
  if constexpr (!kIsPlain) load(args.side.data, side);
  load(rows.residual, residual);
  if constexpr (kCombines) {
    combiner.sum<T>(threadIdx.x, blockDim.x, partial);
  } else {
    load(rows.partial, partial);
  }

  // Scales travel while the block adds up the squares of an earlier norm.
  term = widened(partial);
  if (!kIsPlain && args.side.data != nullptr) {
    const RowPart branch_scales = term.scales_of(args.branch_norm);
    const RowPart side_scales = term.scales_of(args.side_norm);
    RowPart other = widened(side);
    term.template normalize<2>(branch_scales, args.branch_norm.epsilon);
    other.template normalize<3>(side_scales, args.side_norm.epsilon);
    term.add(other);
  }
  term.template normalize<4>(term_scales, args.term_norm.epsilon);
  const RowPart scales = term.scales_of(rows.norm);
  const RowPart extra_scales[] = {term.scales_of(kIsPlain ? RmsNorm() : args.extras[0].norm),
                                  term.scales_of(kIsPlain ? RmsNorm() : args.extras[1].norm)};
  static_assert(std::extent_v<decltype(extra_scales)> == SandwichNormArgs::kMostExtras);
  RowPart sum = widened(residual);
  sum.add(term);
#pragma unroll
  for (Floats& vector : sum.values) {
    for (float& value : vector.at) value *= residual_scale;
  }
  round(sum);
  store(sum, rows.residual);

  const float mean = sum.template mean_square<5>();
  if (rows.norm.scale != nullptr) {
    RowPart output = sum.normed(scales, mean, rows.norm.epsilon);
    if (rows.rounds()) {
      round(output);
      float largest = 0;
#pragma unroll
      for (const Floats& vector : output.values) largest = largest_of(vector, largest);
      const RowQuantizer<> quantizer(rows.rounded, blockIdx.x, output_scale, largest);
      output.for_each([&](int i, int place) { quantizer.store(place, output.values[i]); });
    } else {
      store(output, rows.output);
    }
  }
#pragma unroll
  for (int i = 0; i < SandwichNormArgs::kMostExtras; ++i) {
    const SandwichNormArgs::Extra& extra = args.extras[i];
    if (kIsPlain || extra.norm.scale == nullptr) continue;
    store(sum.normed(extra_scales[i], mean, extra.norm.epsilon), extra.output.data);
  }
}

}  // namespace

void launch_sandwich_norm(const Queue& queue, const SandwichNormArgs& args,
                          const Combination& parts) {
  const Matrix& residual = args.main.residual;
  check_sandwich_width(residual.columns);
  const SandwichParams params = {NormRows(args.main), parts, args};
  const auto is_absent = [](const auto& extra) { return extra.norm.scale == nullptr; };
  // The two kernels add up in different orders.
  const bool has_many_rows =
      residual.rows > queue.gpu.multiprocessors || queue.tuning->is_deterministic();
  const bool is_plain = has_many_rows && parts.top_k == 0 && args.side.data == nullptr &&
                        std::ranges::all_of(args.extras, is_absent);
  const unsigned threads =
      is_plain ? params.rows.threads() : round_up(params.rows.row_vectors, kWarpSize);
  with_element(residual.type, [&]<typename T>() {
    const auto general = parts.top_k > 0 ? sandwich_norm<T, true> : sandwich_norm<T, false>;
    launch(queue, is_plain ? sandwich_norm<T, false, true> : general,
           {static_cast<unsigned>(residual.rows), threads}, params);
  });
}

}  // namespace sailfin::cuda
