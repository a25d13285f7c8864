// Merges the pieces of the prefill tiles that were cut, in their order. Each CutQueries gets an
// equal number of blocks, and a thread takes four values of one query. If threads are to spare,
// several lanes divide the pieces. A second kernel merges the rows that share keys (shared_plan.h).

#include "backends/cuda/attention/attention.h"
#include "backends/cuda/attention/partials.cuh"
#include "backends/cuda/plans/shared_plan.h"
#include "backends/cuda/ptx/dependent_launch.cuh"

namespace sailfin::cuda {
namespace {

constexpr int kThreads = 128;
constexpr int kResidentBlocks = 4;
/// With more, a piece's lanes would read too little at a stretch.
constexpr int kMostTeamBits = 3;
// Rows that share are many, and have few pieces.
constexpr int kSharedMergeBlocks = 8;
constexpr int kSharedMergeBatch = 6;

template <typename T, int kDim, bool kIsFp8>
__global__ void __launch_bounds__(kThreads, kResidentBlocks)
    merge(const __grid_constant__ PrefillParams params) {
  const AttentionArgs& args = params.args;
  release_successor();
  const PlanSection section = reinterpret_cast<const PlanHeader*>(args.plan)->cut_queries;
  const auto* cuts = reinterpret_cast<const CutQueries*>(args.plan + section.offset);
  const int sharers = max(gridDim.x / max(section.count, 1), 1U);
  for (int task = blockIdx.x; task < section.count * sharers; task += gridDim.x) {
    // Reading it for each use leaves the registers to the pieces.
    const CutQueries& cut = cuts[task % section.count];
    // A team of 2^bits lanes takes each quad. Teams fill whole warps.
    int bits = 0;
    int threads = cut.queries * Quad<kDim>::kPerHead;
    for (; bits < kMostTeamBits && cut.pieces > kLongContextPieces << bits &&
           2 * threads <= sharers * kThreads;
         ++bits) {
      threads *= 2;
    }
    for (int thread = task / section.count * kThreads + threadIdx.x; thread < threads;
         thread += sharers * kThreads) {
      const int member = (threadIdx.x % kWarpSize << bits) / kWarpSize;
      Quad<kDim> quad((thread / kWarpSize - member) * (kWarpSize >> bits) + thread % kWarpSize);
      const int slot = cut.first_slot + quad.query() + member * cut.stride;
      const int pieces = ((cut.pieces - member - 1) >> bits) + 1;
      const int stride = cut.stride * slot_floats(kDim) << bits;
      wait_for_predecessor();
      quad.merge_global(slot_at<kDim>(params.scratch.partials, slot), stride, pieces);
#pragma unroll 1
      for (int lanes = kWarpSize >> bits; lanes < kWarpSize; lanes *= 2) quad.merge_lane(lanes);
      if (threadIdx.x % kWarpSize << bits >= kWarpSize) continue;
      quad.template store_output<kIsFp8>(
          args, params.scratch,
          head_in<T, kDim>(args.output, cut.bundle, cut.first_query + quad.query()));
    }
  }
  if (blockIdx.x == 0) wait_for_predecessor();
}

template <typename T, int kDim, bool kIsFp8>
__global__ void __launch_bounds__(kThreads, kSharedMergeBlocks)
    merge_shared(const __grid_constant__ PrefillParams params) {
  const AttentionArgs& args = params.args;
  const AttentionShape& shape = args.shape;
  release_successor();
  const PlanSection section = reinterpret_cast<const PlanHeader*>(args.plan)->sharing_rows;
  const auto* rows = reinterpret_cast<const SharingRow*>(args.plan + section.offset);
  for (int index = blockIdx.x * kThreads + threadIdx.x;
       index < section.count * shape.query_heads * Quad<kDim>::kPerHead;
       index += gridDim.x * kThreads) {
    Quad<kDim> quad(index);
    const SharingRow row = rows[quad.query() / shape.query_heads];
    const int head = quad.query() % shape.query_heads;
    const int kv_head = head / group_size(shape);
    const int in_group = head - kv_head * group_size(shape);
    wait_for_predecessor();
#pragma unroll
    for (const SharedPartials& level : row.levels) {
      quad.template merge_in_batches<kSharedMergeBatch>(
          slot_at<kDim>(params.scratch.partials,
                        level.first_slot + kv_head * level.queries + in_group),
          shape.kv_heads * level.queries * slot_floats(kDim), level.pieces);
    }
    quad.template add_to_output<kIsFp8>(
        args, params.scratch, head_in<T, kDim, false>(args.output, {.first_row = row.row}, head));
  }
  if (blockIdx.x == 0) wait_for_predecessor();
}

}  // namespace

void launch_merge(const Queue& queue, const PrefillParams& params) {
  const unsigned blocks = kResidentBlocks * queue.gpu.multiprocessors;
  with_head<kSplitHead>(params.args, [&]<typename T, int kDim, bool kIsFp8>() {
    launch(queue, merge<T, kDim, kIsFp8>, {blocks, kThreads}, params);
  });
}

void launch_shared_merge(const Queue& queue, const PrefillParams& params) {
  with_head<kSplitHead>(params.args, [&]<typename T, int kDim, bool kIsFp8>() {
    const int quads = params.args.step.rows * params.args.shape.query_heads * Quad<kDim>::kPerHead;
    const unsigned blocks =
        std::min(ceil_div(quads, kThreads), kSharedMergeBlocks * queue.gpu.multiprocessors);
    launch(queue, merge_shared<T, kDim, kIsFp8>, {blocks, kThreads}, params);
  });
}

}  // namespace sailfin::cuda
