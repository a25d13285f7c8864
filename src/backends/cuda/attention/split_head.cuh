#pragma once

// Prefills of heads of 512. The sums of 16 such queries would fill a warp's registers, so two warps
// take the same queries, each with one half of the dims:
//
//                  dims 0-255       dims 256-511
//   queries 0-15     warp 0   <--->    warp 4      Each scores its half of the keys' dims. They add
//   ...                                            up through shared memory, make the same weights,
//   queries 48-63    warp 3   <--->    warp 7      and each sums its half of the values.
//
// So no product is made twice. On Hopper, four more warps make all the scores instead. A block
// makes two passes over the keys of a tile of the plan.
//
// A latent is such a head, and serves as both key and value, beside a RoPE key. Its tiles have one
// pass each, so that neighbouring blocks read the same keys at one time.

#include "backends/cuda/attention/prefill_work.cuh"
#include "backends/cuda/attention/warp_attention.cuh"
#include "backends/cuda/ptx/hopper.cuh"

namespace sailfin::cuda::split {

using Layout = HeadLayout<kSplitHead>;
using Codes = HeadLayout<kSplitHead, true>;
using Rope = HeadLayout<kLatentRope>;
using RopeCodes = HeadLayout<kLatentRope, true>;

inline constexpr int kWarps = 8;
inline constexpr int kWarpThreads = kWarps * kWarpSize;
inline constexpr int kPassQueries = 16 * kWarps / 2;
inline constexpr int kOwnDims = kSplitHead / 2;
inline constexpr int kOwnRopeSteps = kLatentRope / 2 / 16;
static_assert(kPassQueries == kSplitQueries, "the plan knows what a pass takes");
/// Named barriers 1 to 4 are for one pair of warps each.
inline constexpr int kFirstPairBarrier = 1;

using Output = float[kOwnDims / 2];

/// What a warp takes in every pass.
struct WarpPlace {
  __device__ explicit WarpPlace(int warp) : pair(warp % (kWarps / 2)), side(warp / (kWarps / 2)) {}

  __device__ int first_dim() const { return side * kOwnDims; }
  /// Where its dims start among those of 8 tokens in shared memory.
  __device__ int first_byte() const { return side * Layout::kOctetBytes / 2; }
  /// The first half of this thread, in the pass that starts at the tile's query `first`.
  __device__ int own_query(int first) const {
    return first + 16 * pair + threadIdx.x % kWarpSize / 4;
  }

  int pair;
  int side;
};

/// A warp's dims of one of a tile's queries, or null if there is no such query.
template <typename T>
struct OwnQuery {
  __device__ OwnQuery(const PrefillParams& params, const PrefillWork& work, const WarpPlace& place,
                      int query) {
    if (!work.has_query(query)) return;
    const T* whole = work.query_head<T, kSplitHead>(params, query);
    const int index = work.head_of(query);
    head = whole + place.first_dim();
    const int to_rope =
        (work.group - index) * kSplitHead + index * kLatentRope + place.side * kLatentRope / 2;
    rope = whole + to_rope;
  }

  const T* head = nullptr;
  /// Only for a latent shape.
  const T* rope = nullptr;
};

/// A vector of codes and the two that it widens to have the same place in their octets' halves.
template <typename T>
__device__ __forceinline__ void store_widened_halves(const uint4& codes, SharedAddress target,
                                                     bool are_keys) {
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    store_shared(target + half * Codes::kOctetBytes, widen_vector<T>(codes, half, are_keys));
  }
}

/// Widens one of the 32 vectors of an octet of RoPE keys.
template <typename T>
__device__ __forceinline__ void widen_rope_vector(SharedAddress codes, SharedAddress target,
                                                  unsigned index) {
  const unsigned token = index % Rope::kAtomTokens;
  const unsigned vector = index / Rope::kAtomTokens;
  const uint4 own = load_shared(codes + RopeCodes::offset(token, vector));
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    store_shared(target + Rope::offset(token, half * RopeCodes::kTokenVectors + vector),
                 widen_vector<T>(own, half, true));
  }
}

/// The room for `keys` keys in add_partner_scores().
constexpr int exchange_bytes(int keys) { return 16 * kWarps * keys * int{sizeof(float)}; }

/// Both warps get the same bits. The partner may read `exchange` until the pair syncs again.
template <int kCount>
__device__ __forceinline__ void add_partner_scores(const WarpPlace& place, SharedAddress exchange,
                                                   float (&scores)[kCount]) {
  const auto address = [&](unsigned thread, int first) {
    return exchange + (first / 4 * kWarpThreads + thread) * unsigned{sizeof(uint4)};
  };
#pragma unroll
  for (int i = 0; i < kCount; i += 4) {
    store_shared(address(threadIdx.x, i),
                 {__float_as_uint(scores[i]), __float_as_uint(scores[i + 1]),
                  __float_as_uint(scores[i + 2]), __float_as_uint(scores[i + 3])});
  }
  sync_named(kFirstPairBarrier + place.pair, 2 * kWarpSize);
#pragma unroll
  for (int i = 0; i < kCount; i += 4) {
    const uint4 other = load_shared(address(threadIdx.x ^ kWarpThreads / 2, i));
    scores[i] += __uint_as_float(other.x);
    scores[i + 1] += __uint_as_float(other.y);
    scores[i + 2] += __uint_as_float(other.z);
    scores[i + 3] += __uint_as_float(other.w);
  }
}

/// Writes the warp's part of a pass's output, or of its partials if the tile was cut.
template <typename T, bool kIsFp8>
__device__ __forceinline__ void finish_pass(const PrefillParams& params, const PrefillWork& work,
                                            const WarpPlace& place, int first,
                                            OnlineSoftmax<T, kSplitHead, kIsFp8>& softmax,
                                            Output& output) {
  const int own = place.own_query(first);
  if (work.tile.partial != kWholeTile) {
    return work.store_partials(params, own, softmax, output, place.first_dim());
  }
  if (place.side == 0) work.store_log_sums(params, own, softmax);
  softmax.normalize(params.args.cache, output);
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const int query = own + 8 * half;
    if (!work.has_query(query)) continue;
    store_half(output, half,
               work.output_head<T, kSplitHead>(params.args, query) + place.first_dim());
  }
}

/// Calls `pass(first query)` for each pass of a tile.
template <bool kIsLatent, typename Pass>
__device__ __forceinline__ void for_each_pass(const PrefillWork& work, const Pass& pass) {
  if constexpr (kIsLatent) {
    pass(0);
  } else {
#pragma unroll 1
    for (int first = 0; first < kPrefillQueries && work.has_query(first); first += kPassQueries) {
      pass(first);
    }
  }
}

}  // namespace sailfin::cuda::split
