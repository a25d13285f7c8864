// slice_attention.cuh on mma.sync, for GPUs without wgmma. A warp takes 16 queries at a time.

#include "backends/cuda/sparse/slice_attention.cuh"

namespace sailfin::cuda {
namespace {

constexpr int kTiles = 4;

template <typename T, int kDim, bool kIsFp8>
__device__ __forceinline__ void attend_item(const ItemWork<T, kDim, kIsFp8>& work) {
  __syncthreads();
  for (int first = threadIdx.x / kWarpSize * 16; first < work.query_count();
       first += kItemWarps * 16) {
    const int own = first + threadIdx.x % kWarpSize / 4;
    WarpAttention<T, kDim, kIsFp8> attention(work.params.args.cache);
    for (int half = 0; half < 2; ++half) {
      attention.load_query(half, reinterpret_cast<const T*>(work.head_of(own + 8 * half)));
    }
#pragma unroll
    for (auto& step : attention.queries) CacheScaling<T, kIsFp8>::lift_queries(step);
    const VisibleKeys visible = work.visible_keys(own);
#pragma unroll 1
    for (int key = 0; key < work.item.end_key - work.item.first_key; key += kTiles * kKeyTile) {
      const int offset = key * HeadLayout<kDim>::kTokenBytes;
      attention.template attend<kTiles>(
          shared_address(work.memory.keys) + offset, shared_address(work.memory.values) + offset,
          key, key + kTiles * kKeyTile > min(visible.end[0], visible.end[1]), visible);
    }
    work.store(own, attention.softmax, attention.output);
  }
}

template <typename T, int kDim, bool kIsFp8>
__global__ void __launch_bounds__(kItemThreads)
    portable_slice(const __grid_constant__ SliceParams params) {
  extern __shared__ __align__(1024) std::byte item_shared[];
  walk_slice<T, kDim, kIsFp8>(params, *reinterpret_cast<ItemMemory<kDim>*>(item_shared),
                              [](const auto& work) { attend_item(work); });
}

}  // namespace

void launch_portable_slice(const Queue& queue, const SliceParams& params) {
  const unsigned blocks = queue.gpu.multiprocessors;
  with_head<128>(params.args, [&]<typename T, int kDim, bool kIsFp8>() {
    launch(queue, portable_slice<T, kDim, kIsFp8>, {blocks, kItemThreads, sizeof(ItemMemory<kDim>)},
           params);
  });
}

}  // namespace sailfin::cuda
