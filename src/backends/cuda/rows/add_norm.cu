// residual += partial; output = rms_norm(residual). One block holds one row in registers.
// It can add up the experts of a MoE layer first, and round its output for an FP8 product.

#include "backends/cuda/moe/combination.cuh"
#include "backends/cuda/ptx/dependent_launch.cuh"
#include "backends/cuda/rows/row_block.cuh"

namespace sailfin::cuda {
namespace {

constexpr int kMaxThreads = 512;
constexpr int kNarrowVectors = 2;
constexpr int kWideVectors = kWidestNorm / kVectorSize / kMaxThreads;
static_assert(kWidestCombiningNorm == kNarrowVectors * kMaxThreads * kVectorSize,
              "only narrow rows leave registers for it");

struct NormParams {
  const uint4* partial;
  uint4* residual;
  uint4* output;
  Fp8Rows rounded;
  RmsNorm norm;
  int row_vectors;
  Combination parts;
};

template <typename T, int kVectors, bool kRounds, bool kCombines>
__global__ void __launch_bounds__(kMaxThreads) add_norm(const __grid_constant__ NormParams params) {
  release_successor();
  const std::int64_t row = blockIdx.x;
  const float scale = kRounds ? fixed_scale(params.rounded, 0) : 0;
  const std::int64_t row_start = row * params.row_vectors;
  const auto for_each_vector = [&](const auto& visit) {
#pragma unroll
    for (int i = 0; i < kVectors; ++i) {
      const int place = i * blockDim.x + threadIdx.x;
      if (place < params.row_vectors) visit(i, place);
    }
  };
  // The scales are weights, so they can arrive during the wait if there are registers for them.
  constexpr bool kLoadsEarly = kVectors == kNarrowVectors;
  Floats scales[kVectors];
  const auto load_scales = [&](int i, int place) {
    scales[i] = load_floats(params.norm.scale + std::int64_t{place} * kVectorSize);
  };
  if (kLoadsEarly) for_each_vector(load_scales);
  const Combiner combiner(params.parts, row);
  wait_for_predecessor();

  uint4 sums[kVectors];
  uint4 partials[kVectors];
  for_each_vector([&](int i, int place) {
    sums[i] = params.residual[row_start + place];
    if (!kCombines && params.partial != nullptr) partials[i] = params.partial[row_start + place];
  });
  if constexpr (kCombines) combiner.sum<T>(threadIdx.x, blockDim.x, partials);
  float squares = 0;
  for_each_vector([&](int i, int place) {
    if (params.partial != nullptr) {
      Floats sum = unpack<T>(sums[i]);
      const Floats partial = unpack<T>(partials[i]);
      for (int j = 0; j < kVectorSize; ++j) sum.at[j] += partial.at[j];
      sums[i] = pack<T>(sum);
      params.residual[row_start + place] = sums[i];
    }
    for (const float value : unpack<T>(sums[i]).at) squares += value * value;
  });
  const float mean = sum_block(squares) / (params.row_vectors * kVectorSize);
  const float factor = rsqrtf(mean + params.norm.epsilon);
  float largest = 0;
  for_each_vector([&](int i, int place) {
    if (!kLoadsEarly) load_scales(i, place);
    Floats values = unpack<T>(sums[i]);
    for (int j = 0; j < kVectorSize; ++j) values.at[j] *= factor * scales[i].at[j];
    sums[i] = pack<T>(values);
    if (kRounds) {
      largest = largest_of(unpack<T>(sums[i]), largest);
    } else {
      params.output[row_start + place] = sums[i];
    }
  });
  if constexpr (kRounds) {
    const RowQuantizer quantizer(params.rounded, row, scale, largest);
    for_each_vector([&](int i, int place) { quantizer.store(place, unpack<T>(sums[i])); });
  }
}

template <typename T, bool kRounds>
auto find_kernel(bool is_narrow, const Combination& parts) {
  if (parts.top_k > 0) return add_norm<T, kNarrowVectors, kRounds, true>;
  return is_narrow ? add_norm<T, kNarrowVectors, kRounds, false>
                   : add_norm<T, kWideVectors, kRounds, false>;
}

}  // namespace

void launch_add_norm(const Queue& queue, const AddNormArgs& args, const Combination& parts) {
  const auto* reader = static_cast<const PackedWeight*>(args.reader);
  const bool rounds = reader != nullptr && is_fp8(reader->operands);
  const NormParams params = {static_cast<const uint4*>(args.partial.data),
                             static_cast<uint4*>(args.residual.data),
                             static_cast<uint4*>(args.output.data),
                             rounds ? as_fp8_rows(args.output, *reader) : Fp8Rows(),
                             args.norm,
                             static_cast<int>(args.output.columns / kVectorSize),
                             parts};
  const bool is_narrow = params.row_vectors <= kNarrowVectors * kMaxThreads;
  const unsigned threads =
      is_narrow ? round_up(ceil_div(params.row_vectors, kNarrowVectors), kWarpSize) : kMaxThreads;
  with_element(args.output.type, [&]<typename T>() {
    const auto kernel =
        rounds ? find_kernel<T, true>(is_narrow, parts) : find_kernel<T, false>(is_narrow, parts);
    launch(queue, kernel, {static_cast<unsigned>(args.output.rows), threads}, params);
  });
}

}  // namespace sailfin::cuda
