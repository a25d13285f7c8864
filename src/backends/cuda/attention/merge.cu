// Merges the pieces of the prefill tiles that were cut, in their order. Each CutQueries gets an
// equal number of blocks, and a thread takes four values of one query.

#include "backends/cuda/attention/attention.h"
#include "backends/cuda/attention/partials.cuh"
#include "backends/cuda/ptx/dependent_launch.cuh"

namespace sailfin::cuda {
namespace {

constexpr int kThreads = 128;
constexpr int kResidentBlocks = 4;

template <typename T, int kDim, bool kIsFp8>
__global__ void __launch_bounds__(kThreads, kResidentBlocks)
    merge(const __grid_constant__ PrefillParams params) {
  const AttentionArgs& args = params.args;
  release_successor();
  const PlanSection section = reinterpret_cast<const PlanHeader*>(args.plan)->cut_queries;
  const auto* cuts = reinterpret_cast<const CutQueries*>(args.plan + section.offset);
  const int sharers = max(gridDim.x / max(section.count, 1), 1U);
  for (int task = blockIdx.x; task < section.count * sharers; task += gridDim.x) {
    const CutQueries cut = cuts[task % section.count];
    for (int index = task / section.count * kThreads + threadIdx.x;
         index < cut.queries * Quad<kDim>::kPerHead; index += sharers * kThreads) {
      Quad<kDim> quad(index);
      T* const head = head_in<T, kDim>(args.output, cut.bundle, cut.first_query + quad.query());
      wait_for_predecessor();
      quad.merge_global(slot_at<kDim>(params.partials, cut.first_slot + quad.query()),
                        cut.stride * slot_floats(kDim), cut.pieces);
      quad.template store_output<kIsFp8>(args.cache, head);
    }
  }
  if (blockIdx.x == 0) wait_for_predecessor();
}

}  // namespace

void launch_merge(const Queue& queue, const PrefillParams& params) {
  const unsigned blocks = kResidentBlocks * queue.gpu.multiprocessors;
  with_head(params.args, [&]<typename T, int kDim, bool kIsFp8>() {
    launch(queue, merge<T, kDim, kIsFp8>, {blocks, kThreads}, params);
  });
}

}  // namespace sailfin::cuda
