// Attention for decodes of one row. A block walks its share of the plan (attention_plan.h). For
// each unit, the query heads of one KV head are the columns of one product, so keys and
// values are read once for all of them.
//
//   warp w:  tiles w, w + warps, ... through a ring of its own, with no block-wide barrier
//   block:   merges its warps in shared memory
//   grid:    if the unit was cut, the last block to finish merges the pieces, in their order
//
// With a selection, a unit's keys are those of its blocks, end to end.

#include "backends/cuda/attention/attention.h"
#include "backends/cuda/attention/decode_attention.cuh"
#include "backends/cuda/attention/decode_piece.cuh"
#include "backends/cuda/attention/key_ring.cuh"
#include "backends/cuda/attention/row_selection.cuh"
#include "backends/cuda/ptx/dependent_launch.cuh"

namespace sailfin::cuda {
namespace {

struct RowParams : DecodeParams {
  int stages;
  bool has_bulk_copies;
};

/// Each lane knows the page of one of the warp's next 32 tiles, so copies wait for no look-up.
class PageWindow {
 public:
  /// `blocks` is null if attention is dense.
  __device__ PageWindow(const AttentionArgs& args, const Piece& piece, const std::int32_t* blocks)
      : shape_(args.shape),
        piece_(piece),
        pages_(args.step.pages + piece.keys.first_page),
        blocks_(blocks),
        first_key_((piece.keys.first_key & -kKeyTile) + uniform_warp_index() * kKeyTile),
        next_(look_up(0)) {}

  /// The first key of the warp's tile number `tile`.
  __device__ int key(int tile) const {
    return first_key_ + tile * (blockDim.x / kWarpSize) * kKeyTile;
  }

  /// Where that tile lies in a plane. Must be called for tiles 0, 1, 2 and so on.
  template <typename Layout>
  __device__ std::int64_t locate(int tile) {
    if (tile % kWarpSize == 0) {
      current_ = next_;
      next_ = look_up(tile + kWarpSize);
    }
    const int found = __shfl_sync(kAllLanes, current_, tile % kWarpSize);
    const bool is_slot = blocks_ != nullptr;
    return Layout::locate(shape_, is_slot ? page_index(shape_, found) : found, piece_.kv_head,
                          is_slot ? found : key(tile));
  }

 private:
  /// With a selection it gives the cache slot, since a block need not start where a page does.
  __device__ int look_up(int first_tile) const {
    const int own_key = key(first_tile + threadIdx.x % kWarpSize);
    if (own_key >= piece_.keys.end_key) return 0;
    if (blocks_ == nullptr) return pages_[page_index(shape_, own_key)];
    return selected_slot(shape_, pages_, blocks_, own_key);
  }

  const AttentionShape& shape_;
  const Piece& piece_;
  const std::int32_t* pages_;
  const std::int32_t* blocks_;
  int first_key_;
  int next_;
  int current_ = 0;
};

/// Leaves the warp's partials at the start of its ring.
template <typename T, int kDim, bool kIsFp8, int kOctets>
__device__ __forceinline__ void attend_warp(const AttentionArgs& args, Piece piece,
                                            KeyRing<HeadLayout<kDim, kIsFp8>>& ring) {
  const std::int32_t* blocks = nullptr;
  if (args.selection != nullptr) {
    wait_for_predecessor();
    blocks = follow_selection(args, piece.kv_head, piece.keys);
  }
  const int position = first_position(args.step, piece.keys);
  const int ahead = keys_ahead(args.shape, args.step, piece.keys.row);
  PageWindow window(args, piece, blocks);
  int& end_key = piece.keys.end_key;
  const auto fetch = [&](int tile) {
    const int key = window.key(tile);
    if (key >= end_key) return ring.skip();
    ring.fetch(args.cache, window.locate<HeadLayout<kDim, kIsFp8>>(tile), end_key - key);
  };

  // Old keys can travel while the kernels before this one still run.
  int started = 0;
#pragma unroll 1
  while (started < ring.stages() && window.key(started) + kKeyTile <= piece.keys.settled_end) {
    fetch(started++);
  }
  // The shuffle tells the compiler that the lanes agree.
  const int last_key = __shfl_sync(kAllLanes, position, 0);
  end_key = __shfl_sync(kAllLanes, min(end_key, position + 1 + ahead), 0);
  const int first_key = first_visible_key(args.shape.window, last_key);
  wait_for_predecessor();

  DecodeAttention<T, kDim, kIsFp8, kOctets> attention(
      args.cache, head_in<T, kDim, false>(args.qkv, piece.bundle, 0), piece.bundle.heads);
#pragma unroll 1
  while (started < ring.stages()) fetch(started++);
  attention.lift_queries();

  for (int tile = 0; window.key(tile) < end_key; ++tile) {
    const int key = window.key(tile);
    const SharedAddress keys = ring.take(end_key - key);
    attention.attend(keys, keys + ring.kTileBytes, first_key - key, end_key - key);
    __syncwarp();
    fetch(tile + ring.stages());
  }
  attention.store(static_cast<float*>(ring.memory()), piece.bundle.heads);
}

template <typename T, int kDim, bool kIsFp8>
__device__ __forceinline__ void merge_and_store(const RowParams& params, const Piece& piece,
                                                const std::byte* rings) {
  const AttentionArgs& args = params.args;
  const auto store_output = [&](const Quad<kDim>& quad) {
    quad.template store_output<kIsFp8>(
        args, params.scratch, head_in<T, kDim, false>(args.output, piece.bundle, quad.query()));
  };
  const int quads = piece.bundle.heads * Quad<kDim>::kPerHead;
  const int ring_floats = KeyRing<HeadLayout<kDim, kIsFp8>>::bytes(params.stages) / sizeof(float);
  __syncthreads();
  for (int index = threadIdx.x; index < quads; index += blockDim.x) {
    Quad<kDim> quad(index);
    const int start = quad.query() * kSharedSlotFloats<kDim>;
    quad.merge_shared(reinterpret_cast<const float*>(rings) + start, ring_floats,
                      blockDim.x / kWarpSize);
    if (piece.place.count == 1) {
      store_output(quad);
    } else {
      quad.store_partial(params.slot_of<kDim>(piece.place, piece.place.index, quad.query()));
    }
  }
  __syncthreads();
  if (piece.place.count == 1) return;

  int* arrivals = params.arrivals_of(piece.place);
  if (!__syncthreads_or(threadIdx.x == 0 && count_arrival(arrivals) == piece.place.count - 1)) {
    return;
  }
  if (threadIdx.x == 0) *arrivals = 0;
  for (int index = threadIdx.x; index < quads; index += blockDim.x) {
    Quad<kDim> quad(index);
    quad.merge_global(params.slot_of<kDim>(piece.place, 0, quad.query()),
                      params.partial_slots * slot_floats(kDim), piece.place.count);
    store_output(quad);
  }
}

constexpr int most_warps(int head_dim) {
  return head_dim == kSplitHead ? kSplitDecodeWarps : halved_if_wide(kMostDecodeWarps, head_dim);
}

template <typename T, int kDim, bool kIsFp8, int kOctets>
__global__ void __launch_bounds__(most_warps(kDim) * kWarpSize, 1)
    decode(const __grid_constant__ RowParams params) {
  using Ring = KeyRing<HeadLayout<kDim, kIsFp8>>;
  extern __shared__ __align__(128) std::byte rings[];
  const BlockShare work(params.args.plan);
  release_successor();
  Ring ring(rings + uniform_warp_index() * Ring::bytes(params.stages), params.stages,
            params.has_bulk_copies);
  for (int unit = work.share.first_unit; unit <= work.share.last_unit; ++unit) {
    const Piece piece = work.piece<bundle_heads(kDim)>(params.args, unit);
    attend_warp<T, kDim, kIsFp8, kOctets>(params.args, piece, ring);
    merge_and_store<T, kDim, kIsFp8>(params, piece, rings);
    ring.reclaim();
  }
  if (blockIdx.x == 0) wait_for_predecessor();
}

}  // namespace

void launch_decode(const Queue& queue, const AttentionArgs& args, const AttentionScratch& scratch) {
  const AttentionPlanner planner(queue.gpu, *queue.tuning, args.shape);
  const DecodeGrid grid = planner.decode_grid(args.step);
  const int slots = planner.partial_slots(args.step);
  with_head<kSplitHead>(args, [&]<typename T, int kDim, bool kIsFp8>() {
    using Ring = KeyRing<HeadLayout<kDim, kIsFp8>>;
    const int stages = Ring::stages_for(grid.resident_warps);
    const unsigned blocks = grid.blocks;
    const unsigned warps = grid.warps;
    const auto kernel = slots <= kOctetQueries
                            ? decode<T, kDim, kIsFp8, 1>
                            : decode<T, kDim, kIsFp8, bundle_heads(kDim) / kOctetQueries>;
    launch(queue, kernel, {blocks, warps * kWarpSize, warps * Ring::bytes(stages)},
           RowParams{{args, scratch, slots}, stages, queue.gpu.has.bulk_copies});
  });
}

}  // namespace sailfin::cuda
