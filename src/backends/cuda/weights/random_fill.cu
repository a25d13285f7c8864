#include "backends/cuda/ptx/element.cuh"
#include "backends/cuda/queue.h"
#include "backends/cuda/weights/packed_weight.h"
#include "ops/sampling.h"

namespace sailfin::cuda {
namespace {

constexpr int kThreads = 256;
/// One draw of 64 bits gives four values.
constexpr int kValuesPerDraw = 4;

struct FillParams {
  Upload place;
  float bound;
  std::uint64_t seed;
};

template <typename T>
__global__ void random_fill(const FillParams params) {
  const std::int64_t draw = std::int64_t{blockIdx.x} * kThreads + threadIdx.x;
  const std::int64_t first = draw * kValuesPerDraw;
  const Upload& place = params.place;
  if (first >= place.count) return;
  const std::uint64_t bits = random_bits(params.seed, draw);
  const auto value = [&](int i) {
    return (static_cast<std::int16_t>(bits >> (16 * i)) + 0.5F) * 0x1p-15F * params.bound;
  };
  T* target = static_cast<T*>(place.target) + first / place.run * place.pitch + first % place.run;
  *reinterpret_cast<uint2*>(target) = {pack<T>(value(0), value(1)), pack<T>(value(2), value(3))};
}

}  // namespace

void launch_random_fill(cudaStream_t stream, const Upload& upload, float bound,
                        std::uint64_t seed) {
  const unsigned blocks = ceil_div(upload.count, kThreads * kValuesPerDraw);
  with_element(upload.target_type, [&]<typename T>() {
    launch({stream}, random_fill<T>, {blocks, kThreads}, FillParams{upload, bound, seed});
  });
}

}  // namespace sailfin::cuda
