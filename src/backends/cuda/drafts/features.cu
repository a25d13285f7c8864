// The ops by which a drafter mixes what it reads: join_rows and convolve_blocks.

#include "backends/cuda/drafts/drafts.h"
#include "backends/cuda/ptx/dependent_launch.cuh"
#include "backends/cuda/rows/row_block.cuh"

namespace sailfin::cuda {
namespace {

constexpr int kJoinThreads = 512;
constexpr int kConvolveThreads = 256;

/// A block takes one part of one row.
template <typename T>
__global__ void __launch_bounds__(kJoinThreads)
    join_rows(const __grid_constant__ JoinRowsArgs args) {
  release_successor();
  const JoinRowsArgs::Part& part = args.parts[blockIdx.y];
  T* output = static_cast<T*>(args.output.data) + blockIdx.x * args.output.columns;
  for (unsigned before = 0; before < blockIdx.y; ++before) output += args.parts[before].input.count;
  const auto* source = reinterpret_cast<const uint4*>(part.input.row<T>(blockIdx.x));
  auto* target = reinterpret_cast<uint4*>(output);
  const auto vectors = static_cast<int>(part.input.count / kVectorSize);
  wait_for_predecessor();
  if (part.norm.scale == nullptr) {
    for (int place = threadIdx.x; place < vectors; place += kJoinThreads) {
      target[place] = source[place];
    }
    return;
  }
  float squares = 0;
  for (int place = threadIdx.x; place < vectors; place += kJoinThreads) {
    for (const float value : unpack<T>(source[place]).at) squares += value * value;
  }
  const float factor = rsqrtf(sum_block(squares) / part.input.count + part.norm.epsilon);
  for (int place = threadIdx.x; place < vectors; place += kJoinThreads) {
    const Floats scales = load_floats(part.norm.scale + std::int64_t{place} * kVectorSize);
    Floats values = unpack<T>(source[place]);
    for (int i = 0; i < kVectorSize; ++i) values.at[i] *= factor * scales.at[i];
    target[place] = pack<T>(values);
  }
}

template <typename T>
__global__ void __launch_bounds__(kConvolveThreads)
    convolve_blocks(const __grid_constant__ ConvolveBlocksArgs args) {
  release_successor();
  wait_for_predecessor();
  const int column = blockIdx.y * kConvolveThreads + threadIdx.x;
  if (column < args.input.columns) convolve_value<T>(args, blockIdx.x, column);
}

}  // namespace

void launch_join_rows(const Queue& queue, const JoinRowsArgs& args) {
  with_element(args.output.type, [&]<typename T>() {
    launch(queue, join_rows<T>,
           {.blocks = static_cast<unsigned>(args.output.rows),
            .threads = kJoinThreads,
            .layers = static_cast<unsigned>(args.count)},
           args);
  });
}

void launch_convolve_blocks(const Queue& queue, const ConvolveBlocksArgs& args) {
  with_element(args.input.type, [&]<typename T>() {
    launch(queue, convolve_blocks<T>,
           {.blocks = static_cast<unsigned>(args.input.rows),
            .threads = kConvolveThreads,
            .layers = static_cast<unsigned>(ceil_div(args.input.columns, kConvolveThreads))},
           args);
  });
}

}  // namespace sailfin::cuda
