#pragma once

// The shared memory of hopper_spans.cu, and the warps that fill it. They run ahead of the others,
// from one unit into the next.

#include <cstddef>
#include <cstdint>

#include "backends/cuda/attention/decode_piece.cuh"
#include "backends/cuda/attention/gather_queries.cuh"
#include "backends/cuda/attention/row_selection.cuh"
#include "backends/cuda/ptx/dependent_launch.cuh"
#include "backends/cuda/ptx/hopper.cuh"

namespace sailfin::cuda::spans {

inline constexpr int kComputeWarps = 8;
inline constexpr int kStageKeys = kComputeWarps * kKeyTile;
/// A query's weights lie as the dims of a head do.
using WeightLayout = HeadLayout<kStageKeys>;

template <int kDim, bool kIsFp8, int kQueries>
struct SpanMemory {
  using Layout = HeadLayout<kDim, kIsFp8>;
  static constexpr int kPlaneBytes = kStageKeys * Layout::kTokenBytes;
  /// Two stages in a round share its barriers and waits, if the registers allow it.
  static constexpr int kRoundStages = halved_if_wide(kSpanQueries, kDim) / kQueries;
  /// Keys, and then values. Those of wide heads take a stage each.
  static constexpr int kStagePlanes = halved_if_wide(2, kDim);
  static constexpr int kStages = 192 * 1024 / (kStagePlanes * kPlaneBytes);

  std::byte queries[kQueries * HeadLayout<kDim>::kTokenBytes];
  std::byte weights[kRoundStages][kQueries * WeightLayout::kTokenBytes];
  std::byte stages[kStages][kStagePlanes * kPlaneBytes];
  /// A number from each warp for each query.
  float exchange[kComputeWarps][kQueries];
  /// With the true position. It comes ahead of the queries, and is given back with them.
  Piece piece;
  /// How many pieces had arrived before this block's, in its first unit and in its last.
  int tickets[2];
  std::uint64_t full[kStages];
  std::uint64_t empty[kStages];
  std::uint64_t piece_full;
  std::uint64_t queries_full;
  std::uint64_t queries_empty;
};

__device__ __forceinline__ int first_stage_key(const Piece& piece) {
  return piece.keys.first_key & -kKeyTile;
}

/// Copies whole tiles up to the plan's bound, whatever they hold.
template <typename Memory>
__device__ __forceinline__ void load_keys(const AttentionArgs& args, const BlockShare& work,
                                          Memory& memory) {
  using Layout = typename Memory::Layout;
  const int page_size = args.shape.page_size;
  const int lane = threadIdx.x % kWarpSize;
  RingCursor ring;
  for (int unit = work.share.first_unit; unit <= work.share.last_unit; ++unit) {
    const Piece piece = work.piece(args, unit);
    const int end = round_up(piece.keys.end_key, kKeyTile);
    for (int first = first_stage_key(piece); first < end; first += kStageKeys) {
      // Lane i copies the stage's part of its page number i.
      const int stage_end = min(first + kStageKeys, end);
      const int page_start = (first & -page_size) + lane * page_size;
      const int page_end = min(page_start + page_size, stage_end);
      const std::int32_t* pages = args.step.pages + piece.keys.first_page;
      const int page = page_start < page_end ? pages[page_index(args.shape, page_start)] : 0;
#pragma unroll
      for (int plane = 0; plane < 2; plane += Memory::kStagePlanes) {
        const SharedAddress full = shared_address(&memory.full[ring.stage]);
        const auto copy = [&](int from, int to) {
          const int key = max(from, page_start);
          const int bytes = (min(to, page_end) - key) * Layout::kTokenBytes;
          const std::int64_t offset = Layout::locate(args.shape, page, piece.kv_head, key);
          const SharedAddress target =
              shared_address(memory.stages[ring.stage]) + (key - first) * Layout::kTokenBytes;
          if (bytes > 0) {
            const std::uint64_t policy = evict_first_policy();
#pragma unroll
            for (int i = 0; i < Memory::kStagePlanes; ++i) {
              const void* source = plane + i == 0 ? args.cache.keys : args.cache.values;
              bulk_copy(target + i * Memory::kPlaneBytes,
                        static_cast<const std::byte*>(source) + offset, bytes, full, policy);
            }
          }
          __syncwarp();
        };
        wait_for_phase(shared_address(&memory.empty[ring.stage]), ring.parity ^ 1);
        if (lane == 0)
          arrive_and_expect(full, Memory::kStagePlanes * (stage_end - first) * Layout::kTokenBytes);
        // Old keys can travel while the kernels before this one still run.
        const int fresh = max(piece.keys.settled_end & -kKeyTile, first);
        copy(first, fresh);
        if (fresh < stage_end) {
          wait_for_predecessor();
          copy(fresh, stage_end);
        }
        ring.advance(Memory::kStages);
      }
    }
  }
}

/// One warp's 32 queries of each unit, from `first` on. Spare ones repeat the unit's first.
template <typename T, int kDim, bool kIsFp8, typename Memory>
__device__ __forceinline__ void load_queries(const AttentionArgs& args, const BlockShare& work,
                                             Memory& memory, int first) {
  using Scaling = CacheScaling<T, kIsFp8>;
  constexpr int kTokenBytes = HeadLayout<kDim>::kTokenBytes;
  const int lane = threadIdx.x % kWarpSize;
  const SharedAddress buffer = shared_address(memory.queries);
  for (int unit = work.share.first_unit; unit <= work.share.last_unit; ++unit) {
    Piece piece = work.piece(args, unit);
    piece.keys.position = first_position(args.step, piece.keys);
    const int own = first + lane < piece.queries() ? first + lane : 0;
    const T* own_head = head_in<T, kDim>(args.qkv, piece.bundle, own);
    gather_queries<kDim, halved_if_wide(HeadLayout<kDim>::kTokenVectors, kDim)>(
        buffer, first, own_head, [&] {
          wait_for_phase(shared_address(&memory.queries_empty),
                         (unit - work.share.first_unit + 1) & 1);
          if (first + lane == 0) {
            memory.piece = piece;
            arrive(shared_address(&memory.piece_full));
          }
          wait_for_predecessor();
        });
    commit_copies();
    wait_for_copies<0>();
    if constexpr (Scaling::kLiftBits > 0) {
      __syncwarp();
      auto* vectors = reinterpret_cast<uint4*>(memory.queries + first * kTokenBytes) + lane;
#pragma unroll 4
      for (int i = 0; i < kTokenBytes / sizeof(uint4); ++i, vectors += kWarpSize) {
        const uint4 vector = *vectors;
        std::uint32_t pairs[] = {vector.x, vector.y, vector.z, vector.w};
        Scaling::lift_queries(pairs);
        *vectors = {pairs[0], pairs[1], pairs[2], pairs[3]};
      }
    }
    fence_async_proxy();
    arrive(shared_address(&memory.queries_full));
  }
}

}  // namespace sailfin::cuda::spans
