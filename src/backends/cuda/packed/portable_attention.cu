// Flash attention over packed sequences on mma.sync. Four warps take 16 queries each, and share
// blocks of 64 keys through two stages of shared memory.

#include "backends/cuda/attention/warp_attention.cuh"
#include "backends/cuda/packed/packed.h"
#include "backends/cuda/packed/packed_tiles.cuh"
#include "backends/cuda/ptx/dependent_launch.cuh"

namespace sailfin::cuda {
namespace {

constexpr int kQueries = kCopyThreads / kWarpSize * 16;
constexpr int kBlockKeys = 64;

template <int kDim>
constexpr int kRowDims = round_up(kDim, 64);
template <int kDim>
constexpr int kPlaneBytes = kBlockKeys * HeadLayout<kRowDims<kDim>>::kTokenBytes;

template <typename T, int kDim>
__global__ void __launch_bounds__(kCopyThreads, kDim <= 64 ? 4 : 2)
    portable_packed_attention(const __grid_constant__ PackedAttentionArgs args) {
  using Layout = HeadLayout<kRowDims<kDim>>;
  extern __shared__ __align__(128) std::byte packed_stages[];
  release_successor();
  wait_for_predecessor();
  const PackedTile<T, kQueries> tile(args, blockIdx.x);
  if (tile.queries() <= 0) return;

  const int end_key = tile.end_key();
  const auto keys_at = [&](int key) {
    return shared_address(packed_stages) + key / kBlockKeys % 2 * 2 * kPlaneBytes<kDim>;
  };
  const auto fetch = [&](int key) {
    constexpr int kVectors = kDim / kVectorSize;
    copy_heads<Layout, kBlockKeys, kVectors>(args, keys_at(key), tile.key(key), end_key - key);
    copy_heads<Layout, kBlockKeys, kVectors>(args, keys_at(key) + kPlaneBytes<kDim>,
                                             tile.value(key), end_key - key);
    commit_copies();
  };
  fetch(0);

  WarpAttention<T, kRowDims<kDim>, false, kDim> attention{LayerCache()};
  attention.softmax.scale = args.scale * kLog2E;
  const int first_own = threadIdx.x / kWarpSize * 16;
  const int own = first_own + threadIdx.x % kWarpSize / 4;
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const int query = own + 8 * half;
    // What lies past a narrower head is in the same row, and meets zeros in the keys.
    attention.load_query(half, query < tile.queries() ? tile.query(query) : nullptr);
  }
  const VisibleKeys visible = tile.visible_keys(own);

  for (int key = 0; key < end_key; key += kBlockKeys) {
    wait_for_copies<0>();
    __syncthreads();
    if (key + kBlockKeys < end_key) fetch(key + kBlockKeys);
    if (first_own >= tile.queries()) continue;
    const bool needs_mask = key + kBlockKeys > tile.end_key(first_own);
    attention.template attend<kBlockKeys / kKeyTile>(keys_at(key), keys_at(key) + kPlaneBytes<kDim>,
                                                     key, needs_mask, visible,
                                                     [](float* /*scores*/) {});
  }
  attention.softmax.normalize(LayerCache(), attention.output);
  tile.store(own, attention.output);
}

}  // namespace

void launch_portable_packed_attention(const Queue& queue, const PackedAttentionArgs& args) {
  with_packed_head<32, 64, 80, 96, 128>(args, [&]<typename T, int kDim>() {
    const unsigned blocks = PackedTile<T, kQueries>::count(args);
    launch(queue, portable_packed_attention<T, kDim>, {blocks, kCopyThreads, 4 * kPlaneBytes<kDim>},
           args);
  });
}

}  // namespace sailfin::cuda
