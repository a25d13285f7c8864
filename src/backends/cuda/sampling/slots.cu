#include "backends/cuda/ptx/dependent_launch.cuh"
#include "backends/cuda/sampling/sampling.h"
#include "ops/slot_steps.h"

namespace sailfin::cuda {
namespace {

constexpr int kPlacingThreads = 256;
constexpr int kCommittingThreads = 32;

__global__ void __launch_bounds__(kPlacingThreads)
    place_rows(const __grid_constant__ PlaceRowsArgs args) {
  wait_for_predecessor();
  const RowSource source = args.sources[blockIdx.x];
  add_new_pages(args, source, threadIdx.x, kPlacingThreads);
  __syncthreads();
  place_rows_of(args, source, threadIdx.x, kPlacingThreads);
}

__global__ void __launch_bounds__(kCommittingThreads)
    commit_tokens(const __grid_constant__ CommitTokensArgs args) {
  const int index = blockIdx.x * kCommittingThreads + threadIdx.x;
  release_successor();
  // The runs come by a copy, which no kernel overtakes.
  const SampledRun run = args.runs[min(index, args.run_count - 1)];
  wait_for_predecessor();
  if (index < args.run_count) commit_run(args, run);
}

}  // namespace

void launch_place_rows(const Queue& queue, const PlaceRowsArgs& args) {
  launch(queue, place_rows, {static_cast<unsigned>(args.source_count), kPlacingThreads}, args);
}

void launch_commit_tokens(const Queue& queue, const CommitTokensArgs& args) {
  const unsigned blocks = ceil_div(args.run_count, kCommittingThreads);
  launch(queue, commit_tokens, {blocks, kCommittingThreads}, args);
}

}  // namespace sailfin::cuda
