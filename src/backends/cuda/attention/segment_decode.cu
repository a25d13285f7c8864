// Deterministic attention for decodes, with the arithmetic of portable_prefill.cu: a warp's 16
// queries are the heads of one KV head, in as many rows as fit. Warps never wait for each other.
//
//   warp:  takes runs of the plan (plans/segment_plan.h), through two stages of its own
//   grid:  if a run was cut, the last warp to finish adds up its segments, in their order

#include "backends/cuda/attention/attention.h"
#include "backends/cuda/attention/decode_piece.cuh"
#include "backends/cuda/attention/row_selection.cuh"
#include "backends/cuda/attention/segment_sums.cuh"
#include "backends/cuda/ptx/dependent_launch.cuh"

namespace sailfin::cuda {
namespace {

static_assert(kWarpQueries == 16, "a bundle is one operand");

/// Of keys, and then of values.
constexpr int kStageTiles = 2 * kSoftmaxTiles;
template <int kDim, bool kIsFp8 = false>
constexpr int kTileBytes = kKeyTile * HeadLayout<kDim, kIsFp8>::kTokenBytes;
/// Two stages of 16-bit values; or two of codes, and one into which they are widened.
template <int kDim>
constexpr int kWarpBytes = 2 * kStageTiles * kTileBytes<kDim>;

/// One warp's work on one run, for one bundle of heads.
template <typename T, int kDim, bool kIsFp8>
class RunAttention {
  using Layout = HeadLayout<kDim, kIsFp8>;
  using Sums = SegmentSums<T, kDim, kIsFp8>;
  static constexpr int kStageBytes = kStageTiles * kTileBytes<kDim, kIsFp8>;

 public:
  __device__ __forceinline__ RunAttention(const DecodeParams& params, const SegmentRun& run,
                                          int bundle, int bundles, SharedAddress stages)
      : args_(params.args),
        params_(params),
        keys_(run.keys),
        piece_(run.piece),
        stages_(stages),
        bundle_(decode_bundle(args_.shape, keys_.row, bundle)),
        kv_head_(bundle / bundles_per_kv_head(args_.shape)),
        queries_(keys_.rows * bundle_.heads) {
    piece_.first_partial = piece_.first_partial * bundles + bundle * piece_.count;
    keys_.position = first_position(args_.step, keys_);
    wait_for_predecessor();
    if (args_.selection != nullptr) blocks_ = follow_selection(args_, kv_head_, keys_);
    keys_.end_key = true_end_key(args_, keys_);
  }

  __device__ __forceinline__ void run() const {
    Sums sums;
    attend(sums);
    if (piece_.count > 1) return leave_partial(sums);
    float output[kDim / 2];
    sums.normalize(args_, output,
                   [&](int half) { return head_of_query(bundle_, own_query(half)); });
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      if (own_query(half) < queries_)
        store_half(output, half, head_of(args_.output, own_query(half)));
    }
  }

 private:
  static __device__ int lane() { return threadIdx.x % kWarpSize; }
  static __device__ int own_query(int half) { return lane() / 4 + 8 * half; }
  __device__ T* head_of(const Matrix& matrix, int query) const {
    return head_in<T, kDim>(matrix, bundle_, query);
  }
  __device__ SharedAddress stage_of(unsigned key) const {
    return stages_ + key / kSoftmaxKeys % 2 * kStageBytes;
  }

  /// In lane i, the cache slot of tile i from `first_key` on.
  __device__ int look_up(int first_key) const {
    const int key = first_key + lane() * kKeyTile;
    if (key >= keys_.end_key) return 0;
    const AttentionShape& shape = args_.shape;
    const std::int32_t* pages = args_.step.pages + keys_.first_page;
    if (blocks_ != nullptr) return selected_slot(shape, pages, blocks_, key);
    return pages[page_index(shape, key)] * shape.page_size + (key & (shape.page_size - 1));
  }

  /// Must be called for one stage after another, from `start` on. Each call is a group of copies.
  __device__ __forceinline__ void fetch(int start, int first_key, int& slots) const {
    if (first_key >= keys_.end_key) return commit_copies();
    const int first_tile = (first_key - start) / kKeyTile % kWarpSize;
    if (first_tile == 0) slots = look_up(first_key);
#pragma unroll
    for (int tile = 0; tile < kSoftmaxTiles; ++tile) {
      const int slot = __shfl_sync(kAllLanes, slots, first_tile + tile);
      const std::int64_t offset =
          Layout::locate(args_.shape, page_index(args_.shape, slot), kv_head_, slot);
      const SharedAddress target = stage_of(first_key) + tile * kTileBytes<kDim, kIsFp8>;
      const int real = tokens_to_copy(first_key + tile * kKeyTile, keys_.first_key, keys_.end_key);
      copy_key_tile<Layout>(target, args_.cache.keys, offset, real);
      copy_key_tile<Layout>(target + kStageBytes / 2, args_.cache.values, offset, real);
    }
    commit_copies();
  }

  /// Waits for a stage, and gives where it lies in 16 bits.
  __device__ __forceinline__ SharedAddress take(int first_key) const {
    wait_for_copies<1>();
    __syncwarp();
    if constexpr (!kIsFp8) return stage_of(first_key);
    const SharedAddress wide = stages_ + 2 * kStageBytes;
#pragma unroll
    for (int tile = 0; kIsFp8 && tile < kStageTiles; ++tile) {
      TileCodes<kDim>(stage_of(first_key) + tile * kTileBytes<kDim, true>)
          .template store_widened<T>(wide + tile * kTileBytes<kDim>, tile < kSoftmaxTiles);
    }
    __syncwarp();
    return wide;
  }

  __device__ __forceinline__ void attend(Sums& sums) const {
    const int start = keys_.first_key & -kSoftmaxKeys;
    int slots = 0;
#pragma unroll 1
    for (int stage = 0; stage < 2; ++stage) fetch(start, start + stage * kSoftmaxKeys, slots);
    typename Sums::Attention attention(args_.cache);
    VisibleKeys visible;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int query = own_query(half);
      attention.load_query(half, query < queries_ ? head_of(args_.qkv, query) : nullptr);
      const int position = keys_.position + min(query / bundle_.heads, keys_.rows - 1);
      visible.first[half] = first_visible_key(args_.shape.window, position);
      visible.end[half] =
          args_.shape.sees_whole_span ? keys_.end_key : min(position + 1, keys_.end_key);
    }
#pragma unroll
    for (auto& step : attention.queries) CacheScaling<T, kIsFp8>::lift_queries(step);

    const int first_common = first_visible_key(args_.shape.window, keys_.position + keys_.rows - 1);
    const int end = keys_.end_key;
    for (int key = start; key < end; sums.end_segment(attention)) {
#pragma unroll 1
      for (const int stop = min(segment_end(key), end); key < stop; key += kSoftmaxKeys) {
        const SharedAddress keys = take(key);
        const bool needs_mask =
            key < first_common || key + kSoftmaxKeys > min(end, keys_.position + 1);
        attention.template attend<kSoftmaxTiles>(keys, keys + kSoftmaxTiles * kTileBytes<kDim>, key,
                                                 needs_mask, visible);
        __syncwarp();
        fetch(start, key + 2 * kSoftmaxKeys, slots);
      }
    }
  }

  __device__ __forceinline__ void leave_partial(const Sums& sums) const {
    float output[kDim / 2];
    sums.copy_to(output);
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      if (own_query(half) >= queries_) continue;
      store_partial_half<kDim>(output, half, {sums.scales[half].largest, sums.scales[half].total},
                               params_.slot_of<kDim>(piece_, piece_.index, own_query(half)));
    }
    __syncwarp();
    int* arrivals = params_.arrivals_of(piece_);
    if (!__any_sync(kAllLanes, lane() == 0 && count_arrival(arrivals) == piece_.count - 1)) return;
    __syncwarp();
    if (lane() == 0) *arrivals = 0;
    for (int query = lane() / kHeadLanes; query < queries_; query += kWarpSize / kHeadLanes) {
      add_up_partials(query);
    }
  }

  /// Each lane takes some vectors of one query.
  __device__ __forceinline__ void add_up_partials(int query) const {
    constexpr int kVectors = kDim / 4 / kHeadLanes;
    constexpr int kPartialsAtOnce = 8;
    const auto place = [](int vector) { return vector * kHeadLanes + lane() % kHeadLanes; };
    float4 sums[kVectors] = {};
    SegmentScale scale;
    for (int first = 0; first < piece_.count; first += kPartialsAtOnce) {
      float4 parts[kPartialsAtOnce][kVectors];
      float2 scales[kPartialsAtOnce];
#pragma unroll
      for (int i = 0; i < kPartialsAtOnce; ++i) {
        const float* partial =
            params_.slot_of<kDim>(piece_, min(first + i, piece_.count - 1), query);
        scales[i] = __ldcg(reinterpret_cast<const float2*>(partial + kDim));
#pragma unroll
        for (int j = 0; j < kVectors; ++j)
          parts[i][j] = __ldcg(reinterpret_cast<const float4*>(partial) + place(j));
      }
#pragma unroll
      for (int i = 0; i < kPartialsAtOnce; ++i) {
        // Past the end, a part has no weight.
        const SegmentBlend blend = scale.add(
            first + i < piece_.count ? SegmentScale{scales[i].x, scales[i].y} : SegmentScale());
#pragma unroll
        for (int j = 0; j < kVectors; ++j) {
          const float4& part = parts[i][j];
          sums[j] = {blend(sums[j].x, part.x), blend(sums[j].y, part.y), blend(sums[j].z, part.z),
                     blend(sums[j].w, part.w)};
        }
      }
    }
    const float factor = output_factor<T, kDim, kIsFp8>(
        args_, scale.largest, scale.total, [&] { return head_of_query(bundle_, query); });
#pragma unroll
    for (int j = 0; j < kVectors; ++j) {
      reinterpret_cast<uint2*>(head_of(args_.output, query))[place(j)] = {
          pack<T>(sums[j].x * factor, sums[j].y * factor),
          pack<T>(sums[j].z * factor, sums[j].w * factor)};
    }
  }

  static constexpr int kHeadLanes = kDim == kWideHead ? 16 : 8;

  const AttentionArgs& args_;
  const DecodeParams& params_;
  DecodeSequence keys_;
  DecodePiece piece_;
  SharedAddress stages_;
  QueryBundle bundle_;
  int kv_head_;
  int queries_;
  /// Null if attention is dense.
  const std::int32_t* blocks_ = nullptr;
};

template <typename T, int kDim, bool kIsFp8>
__global__ void __launch_bounds__(segment_warps(kDim) * kWarpSize, kResidentSegmentBlocks)
    segment_decode(const __grid_constant__ DecodeParams params) {
  extern __shared__ __align__(128) std::byte segment_stages[];
  const AttentionArgs& args = params.args;
  const auto* runs = reinterpret_cast<const SegmentRun*>(args.plan + sizeof(PlanHeader));
  const int bundles = args.shape.kv_heads * bundles_per_kv_head(args.shape);
  const int count = reinterpret_cast<const PlanHeader*>(args.plan)->decode_count * bundles;
  const int warp = threadIdx.x / kWarpSize;
  // Few runs spread over the blocks.
  const int warps = gridDim.x * segment_warps(kDim);
  const int seat = warp * gridDim.x + blockIdx.x;
  const auto index = [&](int round) { return dealt_item(round, seat, warps); };
  release_successor();
  for (int round = 0; index(round) < count; ++round) {
    RunAttention<T, kDim, kIsFp8>(params, runs[index(round) / bundles], index(round) % bundles,
                                  bundles, shared_address(segment_stages) + warp * kWarpBytes<kDim>)
        .run();
  }
  if (blockIdx.x == 0) wait_for_predecessor();
}

}  // namespace

void launch_segment_decode(const Queue& queue, const AttentionArgs& args,
                           const AttentionScratch& scratch) {
  const int slots = AttentionPlanner(queue.gpu, *queue.tuning, args.shape).partial_slots(args.step);
  with_head(args, [&]<typename T, int kDim, bool kIsFp8>() {
    constexpr unsigned kWarps = segment_warps(kDim);
    const unsigned blocks = halved_if_wide(kResidentSegmentBlocks * kSegmentWarps, kDim) / kWarps *
                            queue.gpu.multiprocessors;
    launch(queue, segment_decode<T, kDim, kIsFp8>,
           {blocks, kWarps * kWarpSize, kWarps * kWarpBytes<kDim>},
           DecodeParams{args, scratch, slots});
  });
}

}  // namespace sailfin::cuda
