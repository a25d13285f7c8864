// Writes the keys and values of a step's prefills from an FP8 cache to a 16-bit one in scratch
// memory, whose pages are in order. A long prefill reads each key many times, and widening it each
// time takes issue slots from the softmax. A warp takes a tile of one head and plane at a time.

#include "backends/cuda/attention/attention.h"
#include "backends/cuda/attention/fp8_cache.cuh"
#include "backends/cuda/ptx/dependent_launch.cuh"

namespace sailfin::cuda {
namespace {

constexpr int kThreads = 256;
/// A warp holds a whole tile in its registers.
constexpr int resident_blocks(int head_dim) { return head_dim == kSplitHead ? 2 : 4; }

struct WidenParams {
  AttentionArgs args;
  LayerCache wide;
};

template <typename T, int kDim>
__global__ void __launch_bounds__(kThreads, resident_blocks(kDim))
    widen_keys(const __grid_constant__ WidenParams params) {
  const AttentionArgs& args = params.args;
  const AttentionShape& shape = args.shape;
  release_successor();
  const PlanSection section = reinterpret_cast<const PlanHeader*>(args.plan)->prefill_pages;
  const auto* prefill = reinterpret_cast<const PrefillPages*>(args.plan + section.offset);
  const int head_tiles = shape.page_size / kKeyTile;
  const int page_tiles = shape.kv_heads * head_tiles;
  const int end = section.count > 0 ? 2 * page_tiles * prefill[section.count - 1].end_packed : 0;
  constexpr int kWarps = kThreads / kWarpSize;
  wait_for_predecessor();
  for (int task = blockIdx.x * kWarps + threadIdx.x / kWarpSize; task < end;
       task += gridDim.x * kWarps) {
    const bool are_keys = task % 2 == 0;
    const int packed = task / 2 / page_tiles;
    const int tile = task / 2 - packed * page_tiles;
    while (packed >= prefill->end_packed) ++prefill;
    const std::int64_t page = args.step.pages[prefill->end_page - (prefill->end_packed - packed)];
    const auto* source =
        static_cast<const std::byte*>(are_keys ? args.cache.keys : args.cache.values);
    auto* target = static_cast<std::byte*>(are_keys ? params.wide.keys : params.wide.values);
    TileCodes<kDim>(source + (page * shape.page_heads() * head_tiles + tile) * kKeyTile *
                                 HeadLayout<kDim, true>::kTokenBytes)
        .template store_values<T>(
            target + std::int64_t{task / 2} * kKeyTile * HeadLayout<kDim>::kTokenBytes, are_keys);
  }
}

}  // namespace

void launch_widen_keys(const Queue& queue, const AttentionArgs& args, const LayerCache& wide) {
  const unsigned blocks = resident_blocks(args.shape.head_dim) * queue.gpu.multiprocessors;
  with_head<kSplitHead>(args, [&]<typename T, int kDim, bool>() {
    launch(queue, widen_keys<T, kDim>, {blocks, kThreads}, WidenParams{args, wide});
  });
}

}  // namespace sailfin::cuda
