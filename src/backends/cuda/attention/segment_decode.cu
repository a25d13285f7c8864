// Deterministic attention of lone rows, with the arithmetic of portable_prefill.cu: the query heads
// of a KV head are a warp's 16 queries. Warps never wait for each other.
//
//   warp:  takes runs of the plan (plans/segment_plan.h), through two stages of its own
//   grid:  if a row was cut, the last warp to finish adds up its segments, in their order

#include "backends/cuda/attention/attention.h"
#include "backends/cuda/attention/row_selection.cuh"
#include "backends/cuda/attention/segment_sums.cuh"
#include "backends/cuda/ptx/dependent_launch.cuh"

namespace sailfin::cuda {
namespace {

static_assert(kDecodeHeads == 16, "a bundle is one operand");

/// Of keys, and then of values.
constexpr int kStageTiles = 2 * kSoftmaxTiles;
template <int kDim, bool kIsFp8 = false>
constexpr int kTileBytes = kKeyTile * HeadLayout<kDim, kIsFp8>::kTokenBytes;
/// Two stages of 16-bit values; or two of codes, and one into which they are widened.
template <int kDim>
constexpr int kWarpBytes = 2 * kStageTiles * kTileBytes<kDim>;

struct SegmentParams {
  AttentionArgs args;
  DecodeScratch scratch;
};

/// One warp's work on one run, for one bundle of heads.
template <typename T, int kDim, bool kIsFp8>
class RunAttention {
  using Layout = HeadLayout<kDim, kIsFp8>;
  using Sums = SegmentSums<T, kDim, kIsFp8>;
  static constexpr int kHeadFloats = kDim + kPartialHeadExtra;
  static constexpr int kStageBytes = kStageTiles * kTileBytes<kDim, kIsFp8>;

 public:
  __device__ __forceinline__ RunAttention(const SegmentParams& params, const SegmentRun& run,
                                          int bundle, int bundles, SharedAddress stages)
      : args_(params.args),
        scratch_(params.scratch),
        keys_(run.keys),
        piece_(run.piece),
        stages_(stages) {
    const int per_kv_head = bundles_per_kv_head(args_.shape);
    const int in_group = bundle % per_kv_head * kDecodeHeads;
    kv_head_ = bundle / per_kv_head;
    first_head_ = kv_head_ * group_size(args_.shape) + in_group;
    heads_ = min(group_size(args_.shape) - in_group, kDecodeHeads);
    piece_.first_partial = piece_.first_partial * bundles + bundle * piece_.count;
    if (args_.selection == nullptr) return;
    blocks_ = selection_of(args_, keys_.row, kv_head_);
    keys_.end_key = min(keys_.end_key, selected_end(args_, blocks_, keys_.row));
  }

  __device__ __forceinline__ void run() const {
    Sums sums;
    attend(sums);
    if (piece_.count > 1) return leave_partial(sums);
    sums.normalize(args_.cache);
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      if (own_head(half) < heads_)
        store_half(sums.output, half, head_in(args_.output, own_head(half)));
    }
  }

 private:
  static __device__ int lane() { return threadIdx.x % kWarpSize; }
  static __device__ int own_head(int half) { return lane() / 4 + 8 * half; }
  __device__ T* head_in(const Matrix& matrix, int head) const {
    return static_cast<T*>(matrix.data) + keys_.row * matrix.columns + (first_head_ + head) * kDim;
  }
  __device__ float* partial_of(int index, int head) const {
    const std::int64_t partial = piece_.first_partial + index;
    // NOLINTNEXTLINE(bugprone-implicit-widening-of-multiplication-result): within one partial.
    return scratch_.partials + partial * decode_partial_floats(args_.shape) + head * kHeadFloats;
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
      const int real = keys_.end_key - first_key - tile * kKeyTile;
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
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int head = own_head(half);
      attention.load_query(half, head < heads_ ? head_in(args_.qkv, head) : nullptr);
    }
#pragma unroll
    for (auto& step : attention.queries) CacheScaling<T, kIsFp8>::lift_queries(step);

    const int first = keys_.first_key;
    const int end = keys_.end_key;
    for (int key = start; key < end; sums.end_segment(attention)) {
#pragma unroll 1
      for (const int stop = min(segment_end(key), end); key < stop; key += kSoftmaxKeys) {
        const SharedAddress keys = take(key);
        attention.template attend<kSoftmaxTiles>(keys, keys + kSoftmaxTiles * kTileBytes<kDim>, key,
                                                 key < first || key + kSoftmaxKeys > end,
                                                 {{first, first}, {end, end}});
        __syncwarp();
        fetch(start, key + 2 * kSoftmaxKeys, slots);
      }
    }
  }

  __device__ __forceinline__ void leave_partial(const Sums& sums) const {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      if (own_head(half) >= heads_) continue;
      auto* pairs = reinterpret_cast<float2*>(partial_of(piece_.index, own_head(half)));
#pragma unroll
      for (int i = 0; i < kDim / 8; ++i) {
        pairs[4 * i + lane() % 4] = {sums.output[4 * i + 2 * half],
                                     sums.output[4 * i + 2 * half + 1]};
      }
      if (lane() % 4 == 0) pairs[kDim / 2] = {sums.scales[half].largest, sums.scales[half].total};
    }
    __syncwarp();
    int* arrivals = scratch_.arrivals + piece_.first_partial;
    if (!__any_sync(kAllLanes, lane() == 0 && count_arrival(arrivals) == piece_.count - 1)) return;
    __syncwarp();
    if (lane() == 0) *arrivals = 0;
    for (int head = lane() / kHeadLanes; head < heads_; head += kWarpSize / kHeadLanes) {
      add_up_partials(head);
    }
  }

  /// Each lane takes some vectors of one head.
  __device__ __forceinline__ void add_up_partials(int head) const {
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
        const float* partial = partial_of(min(first + i, piece_.count - 1), head);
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
    const float factor = CacheScaling<T, kIsFp8>::output_factor(args_.cache, scale.total);
#pragma unroll
    for (int j = 0; j < kVectors; ++j) {
      reinterpret_cast<uint2*>(head_in(args_.output, head))[place(j)] = {
          pack<T>(sums[j].x * factor, sums[j].y * factor),
          pack<T>(sums[j].z * factor, sums[j].w * factor)};
    }
  }

  static constexpr int kHeadLanes = 8;

  const AttentionArgs& args_;
  const DecodeScratch& scratch_;
  DecodeSequence keys_;
  DecodePiece piece_;
  SharedAddress stages_;
  /// Null if attention is dense.
  const std::int32_t* blocks_ = nullptr;
  int kv_head_;
  int first_head_;
  int heads_;
};

template <typename T, int kDim, bool kIsFp8>
__global__ void __launch_bounds__(kSegmentWarps* kWarpSize, kResidentSegmentBlocks)
    segment_decode(const __grid_constant__ SegmentParams params) {
  extern __shared__ __align__(128) std::byte segment_stages[];
  const AttentionArgs& args = params.args;
  const auto* runs = reinterpret_cast<const SegmentRun*>(args.plan + sizeof(PlanHeader));
  const int bundles = args.shape.kv_heads * bundles_per_kv_head(args.shape);
  const int count = reinterpret_cast<const PlanHeader*>(args.plan)->decode_count * bundles;
  const int warp = threadIdx.x / kWarpSize;
  // Few runs spread over the blocks, and many are dealt in rounds that go there and back.
  const int warps = gridDim.x * kSegmentWarps;
  const int seat = warp * gridDim.x + blockIdx.x;
  const auto index = [&](int round) {
    return round * warps + (round % 2 == 0 ? seat : warps - 1 - seat);
  };
  release_successor();
  wait_for_predecessor();
  for (int round = 0; index(round) < count; ++round) {
    RunAttention<T, kDim, kIsFp8>(params, runs[index(round) / bundles], index(round) % bundles,
                                  bundles, shared_address(segment_stages) + warp * kWarpBytes<kDim>)
        .run();
  }
}

}  // namespace

void launch_segment_decode(const Queue& queue, const AttentionArgs& args,
                           const DecodeScratch& scratch) {
  const unsigned blocks = kResidentSegmentBlocks * queue.gpu.multiprocessors;
  with_head(args, [&]<typename T, int kDim, bool kIsFp8>() {
    launch(queue, segment_decode<T, kDim, kIsFp8>,
           {blocks, kSegmentWarps * kWarpSize, kSegmentWarps * kWarpBytes<kDim>},
           SegmentParams{args, scratch});
  });
}

}  // namespace sailfin::cuda
