// Attention for sequences of one row. A block walks its share of the plan (attention_plan.h). For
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
#include "backends/cuda/attention/key_ring.cuh"
#include "backends/cuda/attention/row_selection.cuh"
#include "backends/cuda/ptx/dependent_launch.cuh"

namespace sailfin::cuda {
namespace {

template <int kDim>
constexpr int kHeadFloats = kDim + kPartialHeadExtra;

struct DecodeParams {
  AttentionArgs args;
  DecodeScratch scratch;
  int stages;
  bool has_bulk_copies;
};

/// What a block does for one unit.
struct Piece {
  int row;
  const std::int32_t* pages;
  /// Null if attention is dense.
  const std::int32_t* blocks;
  int kv_head;
  int first_head;
  int heads;
  int first_key;
  int end_key;
  /// Keys below this one were in the cache before the step began.
  int settled_end;
  DecodePiece place;
};

__device__ __forceinline__ Piece piece_of(const AttentionArgs& args, const DecodeShare& share,
                                          int sequence_count, int unit) {
  const int group = group_size(args.shape);
  const int per_kv_head = bundles_per_kv_head(args.shape);
  const bool is_first = unit == share.first_unit;
  const bool is_last = unit == share.last_unit;
  const auto* sequences = reinterpret_cast<const DecodeSequence*>(args.plan + sizeof(PlanHeader) +
                                                                  gridDim.x * sizeof(DecodeShare));
  const int bundle = unit / sequence_count;
  const DecodeSequence sequence =
      is_first ? share.first_sequence : sequences[unit - bundle * sequence_count];
  const int kv_head = bundle / per_kv_head;
  const int in_group = bundle % per_kv_head * kDecodeHeads;
  return {.row = sequence.row,
          .pages = args.step.pages + sequence.first_page,
          .kv_head = kv_head,
          .first_head = kv_head * group + in_group,
          .heads = min(group - in_group, kDecodeHeads),
          .first_key = sequence.first_key,
          .end_key = is_last ? share.end_key : sequence.end_key,
          .settled_end = args.step.has_prefill || args.step.follows_prefill
                             ? 0
                             : sequence.end_key - kFreshDecodeKeys,
          .place = is_first ? share.first_piece : (is_last ? share.last_piece : DecodePiece())};
}

/// Each lane knows the page of one of the warp's next 32 tiles, so copies wait for no look-up.
class PageWindow {
 public:
  __device__ PageWindow(const AttentionShape& shape, const Piece& piece)
      : first_key_((piece.first_key & -kKeyTile) + threadIdx.x / kWarpSize * kKeyTile),
        next_(look_up(shape, piece, 0)) {}

  /// The first key of the warp's tile number `tile`.
  __device__ int key(int tile) const {
    return first_key_ + tile * (blockDim.x / kWarpSize) * kKeyTile;
  }

  /// Where that tile lies in a plane. Must be called for tiles 0, 1, 2 and so on.
  template <typename Layout>
  __device__ std::int64_t locate(const AttentionShape& shape, const Piece& piece, int tile) {
    if (tile % kWarpSize == 0) {
      current_ = next_;
      next_ = look_up(shape, piece, tile + kWarpSize);
    }
    const int found = __shfl_sync(kAllLanes, current_, tile % kWarpSize);
    const bool is_slot = piece.blocks != nullptr;
    return Layout::locate(shape, is_slot ? page_index(shape, found) : found, piece.kv_head,
                          is_slot ? found : key(tile));
  }

 private:
  /// With a selection it gives the cache slot, since a block need not start where a page does.
  __device__ int look_up(const AttentionShape& shape, const Piece& piece, int first_tile) const {
    const int own_key = key(first_tile + threadIdx.x % kWarpSize);
    if (own_key >= piece.end_key) return 0;
    if (piece.blocks == nullptr) return piece.pages[page_index(shape, own_key)];
    return selected_slot(shape, piece.pages, piece.blocks, own_key);
  }

  int first_key_;
  int next_;
  int current_ = 0;
};

/// Leaves the warp's result at the start of its ring, in the form of a partial.
template <typename T, int kDim, bool kIsFp8, int kOctets>
__device__ __forceinline__ void attend_warp(const AttentionArgs& args, const Piece& piece,
                                            KeyRing<HeadLayout<kDim, kIsFp8>>& ring) {
  using Layout = HeadLayout<kDim, kIsFp8>;
  PageWindow window(args.shape, piece);
  const auto fetch = [&](int tile) {
    const int key = window.key(tile);
    if (key >= piece.end_key) return ring.skip();
    ring.fetch(args.cache, window.locate<Layout>(args.shape, piece, tile), piece.end_key - key);
  };

  // Old keys can travel while the kernels before this one still run.
  int started = 0;
#pragma unroll 1
  while (started < ring.stages() && window.key(started) + kKeyTile <= piece.settled_end) {
    fetch(started++);
  }
  wait_for_predecessor();

  const T* row = static_cast<const T*>(args.qkv.data) + piece.row * args.qkv.columns;
  DecodeAttention<T, kDim, kIsFp8, kOctets> attention(args.cache, row + piece.first_head * kDim,
                                                      piece.heads);
#pragma unroll 1
  while (started < ring.stages()) fetch(started++);
  attention.lift_queries();

  for (int tile = 0; window.key(tile) < piece.end_key; ++tile) {
    const int key = window.key(tile);
    const SharedAddress keys = ring.take(piece.end_key - key);
    attention.attend(keys, keys + ring.kTileBytes, piece.first_key - key, piece.end_key - key);
    __syncwarp();
    fetch(tile + ring.stages());
  }
  attention.store(static_cast<float*>(ring.memory()), piece.heads);
}

/// Four output values of one head, with the head's largest score and sum of weights.
template <int kDim>
struct Quad {
  float4 values = {};
  float largest = kLowestScore;
  float total = 0;

  /// Takes in up to kBatch of `count` partials that lie `stride` floats apart. All the loads are
  /// under way at once.
  template <int kBatch, typename Load>
  __device__ __forceinline__ void merge(const float* head, int quad, std::int64_t stride, int count,
                                        const Load& load) {
    float4 parts[kBatch];
    float2 statistics[kBatch];
    float next = largest;
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      parts[i] = {};
      statistics[i] = {kLowestScore, 0};
      if (i < count) {
        parts[i] = load(reinterpret_cast<const float4*>(head) + quad);
        statistics[i] = load(reinterpret_cast<const float2*>(head + kDim));
      }
      head += stride;
    }
#pragma unroll
    for (int i = 0; i < kBatch; ++i) next = fmaxf(next, statistics[i].x);
    const float keep = fast_exp2(largest - next);
    values = {values.x * keep, values.y * keep, values.z * keep, values.w * keep};
    total *= keep;
    largest = next;
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      const float weight = fast_exp2(statistics[i].x - next);
      values = {values.x + parts[i].x * weight, values.y + parts[i].y * weight,
                values.z + parts[i].z * weight, values.w + parts[i].w * weight};
      total += statistics[i].y * weight;
    }
  }
};

template <typename T, int kDim, bool kIsFp8>
__device__ __forceinline__ void merge_and_store(const DecodeParams& params, const Piece& piece,
                                                const std::byte* rings) {
  constexpr int kHeadQuads = kDim / 4;
  constexpr int kWarpsAtOnce = 4;
  constexpr int kPiecesAtOnce = 17;
  const int warps = blockDim.x / kWarpSize;
  const Matrix& output = params.args.output;
  const auto store = [&](int index, const Quad<kDim>& quad) {
    T* heads = static_cast<T*>(output.data) + piece.row * output.columns + piece.first_head * kDim;
    const float factor = CacheScaling<T, kIsFp8>::output_factor(params.args.cache, quad.total);
    reinterpret_cast<uint2*>(heads)[index] = {
        pack<T>(quad.values.x * factor, quad.values.y * factor),
        pack<T>(quad.values.z * factor, quad.values.w * factor)};
  };
  const std::int64_t stride = decode_partial_floats(params.args.shape);
  float* const partials = params.scratch.partials + piece.place.first_partial * stride;

  __syncthreads();
  for (int index = threadIdx.x; index < piece.heads * kHeadQuads; index += blockDim.x) {
    const int head = index / kHeadQuads * kHeadFloats<kDim>;
    Quad<kDim> quad;
    const int ring_floats = KeyRing<HeadLayout<kDim, kIsFp8>>::bytes(params.stages) / sizeof(float);
    for (int first = 0; first < warps; first += kWarpsAtOnce) {
      quad.template merge<kWarpsAtOnce>(
          // NOLINTNEXTLINE(bugprone-implicit-widening-of-multiplication-result): shared memory.
          reinterpret_cast<const float*>(rings) + first * ring_floats + head, index % kHeadQuads,
          ring_floats, warps - first, [](const auto* source) { return *source; });
    }
    if (piece.place.count == 1) {
      store(index, quad);
      continue;
    }
    float* partial = partials + piece.place.index * stride + head;
    reinterpret_cast<float4*>(partial)[index % kHeadQuads] = quad.values;
    if (index % kHeadQuads == 0) {
      *reinterpret_cast<float2*>(partial + kDim) = {quad.largest, quad.total};
    }
  }
  __syncthreads();
  if (piece.place.count == 1) return;

  int* arrivals = params.scratch.arrivals + piece.place.first_partial;
  if (!__syncthreads_or(threadIdx.x == 0 && count_arrival(arrivals) == piece.place.count - 1)) {
    return;
  }
  if (threadIdx.x == 0) *arrivals = 0;
  for (int index = threadIdx.x; index < piece.heads * kHeadQuads; index += blockDim.x) {
    const float* head = partials + index / kHeadQuads * kHeadFloats<kDim>;
    Quad<kDim> quad;
    for (int first = 0; first < piece.place.count; first += kPiecesAtOnce) {
      quad.template merge<kPiecesAtOnce>(head + first * stride, index % kHeadQuads, stride,
                                         piece.place.count - first,
                                         [](const auto* source) { return __ldcg(source); });
    }
    store(index, quad);
  }
}

template <typename T, int kDim, bool kIsFp8, int kOctets>
__global__ void __launch_bounds__(kMostDecodeWarps* kWarpSize, 1)
    decode(const __grid_constant__ DecodeParams params) {
  using Ring = KeyRing<HeadLayout<kDim, kIsFp8>>;
  extern __shared__ __align__(128) std::byte rings[];
  const AttentionArgs& args = params.args;
  // The plan and the page lists come by a copy, which no kernel overtakes.
  const DecodeShare share =
      reinterpret_cast<const DecodeShare*>(args.plan + sizeof(PlanHeader))[blockIdx.x];
  const int sequence_count = reinterpret_cast<const PlanHeader*>(args.plan)->decode_count;
  release_successor();
  Ring ring(rings + threadIdx.x / kWarpSize * Ring::bytes(params.stages), params.stages,
            params.has_bulk_copies);
  for (int unit = share.first_unit; unit <= share.last_unit; ++unit) {
    Piece piece = piece_of(args, share, sequence_count, unit);
    if (args.selection != nullptr) {
      wait_for_predecessor();
      piece.blocks = selection_of(args, piece.row, piece.kv_head);
      piece.end_key = min(piece.end_key, selected_end(args, piece.blocks, piece.row));
    }
    attend_warp<T, kDim, kIsFp8, kOctets>(args, piece, ring);
    merge_and_store<T, kDim, kIsFp8>(params, piece, rings);
    ring.reclaim();
  }
  if (blockIdx.x == 0) wait_for_predecessor();
}

}  // namespace

void launch_decode(const Queue& queue, const AttentionArgs& args, const DecodeScratch& scratch) {
  const DecodeGrid grid =
      AttentionPlanner(queue.gpu, *queue.tuning, args.shape).decode_grid(args.step.rows);
  with_head(args, [&]<typename T, int kDim, bool kIsFp8>() {
    using Ring = KeyRing<HeadLayout<kDim, kIsFp8>>;
    const int stages = Ring::stages_for(grid.resident_warps);
    const unsigned blocks = grid.blocks;
    const unsigned warps = grid.warps;
    const auto kernel = group_size(args.shape) <= kOctetHeads
                            ? decode<T, kDim, kIsFp8, 1>
                            : decode<T, kDim, kIsFp8, kDecodeHeads / kOctetHeads>;
    launch(queue, kernel, {blocks, warps * kWarpSize, warps * Ring::bytes(stages)},
           DecodeParams{args, scratch, stages, queue.gpu.has.bulk_copies});
  });
}

}  // namespace sailfin::cuda
