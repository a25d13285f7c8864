#pragma once

// The ring of stages in shared memory, with the threads that fill it and the warps that read it.
// A stage is [weight: rows x box] x boxes, then [input: tokens x box] x boxes.

#include "backends/cuda/gemm/hopper_schedule.cuh"
#include "backends/cuda/ptx/dependent_launch.cuh"
#include "backends/cuda/ptx/wgmma.cuh"

namespace sailfin::cuda {

struct GemmMemory {
  __device__ SharedAddress weight(int stage) const { return ring + stage * params.stage_bytes; }
  __device__ SharedAddress input(int stage) const { return weight(stage) + params.input_offset; }
  __device__ SharedAddress full(int stage) const { return trailer + stage * kBarrierSize; }
  __device__ SharedAddress empty(int stage) const { return full(kMaxStages + stage); }
  __device__ SharedAddress inbox_full() const { return full(2 * kMaxStages); }
  __device__ SharedAddress claims() const { return inbox_full(); }
  __device__ SharedAddress staging(int group, int turn) const {
    return trailer + kBarrierBytes + (2 * group + turn) * kStagedTokens * kStagedRowBytes;
  }

  const GemmParams& params;
  SharedAddress ring;
  SharedAddress trailer;
};

/// Calls fill(corner, first box, boxes, stage) for each of the block's stages, once it is empty.
template <Walker kWalker, typename Fill>
__device__ __forceinline__ void for_empty_stages(const BlockSchedule& schedule,
                                                 const GemmMemory& memory, const Fill& fill) {
  const GemmPlan& plan = memory.params.plan;
  RingCursor ring;
  schedule.for_each_tile<kWalker>([&](const TileCorner& corner) {
    for (int depth = schedule.first_depth; depth < schedule.end_depth; ++depth) {
      wait_for_phase(memory.empty(ring.stage), ring.parity ^ 1);
      fill(corner, depth * plan.boxes, schedule.boxes_at(depth), ring.stage);
      ring.advance(plan.stages);
    }
  });
}

/// Run by one thread. Weights do not depend on the previous kernel, so it does not wait for that.
template <Operands kOperands>
__device__ __forceinline__ void load_weights(const BlockSchedule& schedule,
                                             const GemmMemory& memory) {
  constexpr int kBoxColumns = GemmPlan{.operands = kOperands}.box_columns();
  const GemmParams& params = memory.params;
  const MixedLayout& layout = params.product.layout;
  const std::uint64_t policy =
      params.plan.reads_once ? evict_first_policy() : evict_normal_policy();
  for_empty_stages<Walker::kWeightLoader>(
      schedule, memory, [&](TileCorner corner, int first, int boxes, int stage) {
        const SharedAddress full = memory.full(stage);
        SharedAddress target = memory.weight(stage);
        if constexpr (kOperands == Operands::kMixed) {
          const int strip = corner.row / kStripRows;
          const int bytes = min(params.weight_box_bytes,
                                max(layout.strips - strip, 0) * params.plan.record_bytes);
          const auto* source =
              weight_of(params.product, corner) +
              (std::int64_t{first} * layout.strips + strip) * params.plan.record_bytes;
          arrive_and_expect(full, boxes * bytes);
          if (bytes == 0) return;
#pragma unroll 1
          for (int box = 0; box < boxes; ++box, target += params.weight_box_bytes) {
            bulk_copy(target, source, bytes, full, policy);
            source += std::int64_t{layout.strips} * params.plan.record_bytes;
          }
        } else {
          const int row = corner.expert * params.product.output.rows + corner.row;
          arrive_and_expect(full, boxes * params.weight_box_bytes);
#pragma unroll 1
          for (int box = first; box < first + boxes; ++box, target += params.weight_box_bytes) {
            load_box(target, params.weight, row, box * kBoxColumns, full, policy);
          }
        }
      });
}

/// A chunk of a mixed weight takes two swizzled boxes of the input.
template <Operands kOperands>
constexpr int kInputCopies = kOperands == Operands::kMixed ? 2 : 1;

/// The stages after whose loads the next kernel may start. Negative means all.
__device__ __forceinline__ int stages_until_release(const GemmPlan& plan,
                                                    const BlockSchedule& schedule) {
  if (schedule.claims.are_used) return -1;
  const int tiles = ceil_div(schedule.tiles() - static_cast<int>(blockIdx.y), gridDim.y);
  return max(tiles * (schedule.end_depth - schedule.first_depth) - plan.lead, 0);
}

/// Run by another thread: a single one cannot issue fast enough.
template <Operands kOperands, int kTokens>
__device__ __forceinline__ void load_inputs(const BlockSchedule& schedule,
                                            const GemmMemory& memory) {
  constexpr int kCopies = kInputCopies<kOperands>;
  constexpr int kCopyColumns = is_fp8(kOperands) ? kBoxRowBytes : kBoxRowBytes / 2;
  const GemmParams& params = memory.params;
  const GemmPlan& plan = params.plan;
  const std::uint64_t policy = evict_normal_policy();
  int until_release = stages_until_release(plan, schedule);
  const int own_token = schedule.pair_index * params.second_token;
  prefetch_tensor_map(params.input);
  wait_for_predecessor();
  for_empty_stages<Walker::kThread>(
      schedule, memory, [&](TileCorner corner, int first, int boxes, int stage) {
        if (until_release-- == 0) release_successor();
        const SharedAddress full = memory.full(stage);
        arrive_and_expect(full, kCopies * boxes * plan.pair * params.input_rows * kBoxRowBytes);
        SharedAddress target = memory.input(stage) + own_token * kBoxRowBytes;
#pragma unroll 1
        for (int copy = kCopies * first; copy < kCopies * (first + boxes); ++copy) {
          if (plan.pair == 1) {
            load_box(target, params.input, corner.token, copy * kCopyColumns, full, policy);
          } else {
            multicast_box(target, params.input, corner.token + own_token, copy * kCopyColumns, full,
                          0b11 << schedule.rank_of(schedule.split_index, 0));
          }
          target += kTokens * kBoxRowBytes;
        }
      });
  release_successor();
}

inline constexpr int kNoStage = -1;

/// One compute warp's place in the block and in the ring.
class StageReader {
 public:
  __device__ StageReader(const BlockSchedule& schedule, const GemmMemory& memory, int warp)
      : params(memory.params),
        schedule(schedule),
        slice(warp / (4 * params.plan.groups())),
        strip(warp - slice * 4 * params.plan.groups()),
        memory_(memory),
        first_empty_(memory.empty(0)) {
    if (params.plan.pair > 1) {
      first_empty_ = in_block(first_empty_, schedule.rank_of(schedule.split_index, lane() % 2));
    }
  }

  __device__ SharedAddress weight() const { return memory_.weight(ring_.stage); }
  __device__ SharedAddress input() const { return memory_.input(ring_.stage); }
  __device__ __forceinline__ void wait() const {
    wait_for_phase(memory_.full(ring_.stage), ring_.parity);
    fence_async_proxy_if(params.product.grouping.sources != nullptr);
  }

  /// Returns the stage that it leaves, to be released when no product reads it any more.
  __device__ __forceinline__ int advance() {
    const int stage = ring_.stage;
    ring_.advance(params.plan.stages);
    return stage;
  }

  /// To both blocks of a pair. Does nothing for kNoStage.
  __device__ __forceinline__ void release(int stage) const {
    arrive_in_cluster_if(stage != kNoStage && lane() < params.plan.pair,
                         first_empty_ + stage * kBarrierSize);
  }

  const GemmParams& params;
  const BlockSchedule& schedule;
  const int slice;
  /// Of the tile.
  const int strip;

 private:
  static __device__ int lane() { return threadIdx.x % kWarpSize; }

  const GemmMemory& memory_;
  SharedAddress first_empty_;
  RingCursor ring_;
};

/// The sums of a tile's first 2 * kSums tokens over the block's columns.
template <typename Operand, int kTileTokens, int kSums>
__device__ __forceinline__ void multiply_first(StageReader& reader, float (&sums)[kSums]) {
  const BlockSchedule& schedule = reader.schedule;
  int previous = 0;
  for (int depth = schedule.first_depth; depth < schedule.end_depth; ++depth) {
    const bool is_first = depth == schedule.first_depth;
    const int boxes = schedule.boxes_at(depth);
    std::uint64_t weight = describe_operand(
        reader.weight() + reader.strip / 4 * kGroupRows * kBoxRowBytes, kSwizzleAtomBytes);
    std::uint64_t input = describe_operand(reader.input(), kSwizzleAtomBytes);
    reader.wait();
    int box = 0;
#pragma unroll 1
    do {
      issue_box<Operand>(sums, weight, input, box > 0 || !is_first);
      wait_for_products<1>();
      if (box == 0 && !is_first) reader.release(previous);
      weight = advance_operand(weight, reader.params.weight_box_bytes);
      input = advance_operand(input, kTileTokens * kBoxRowBytes);
    } while (++box < boxes);
    previous = reader.advance();
  }
  wait_for_products<0>();
  pin_registers(sums);
  reader.release(previous);
}

/// Calls multiply(the sums of as few tokens as cover the tile's). The others stay as they were.
template <int kSums, typename Multiply>
__device__ __forceinline__ void with_filled_sums(const TileCorner& corner, float (&sums)[kSums],
                                                 const Multiply& multiply) {
  constexpr int kTokens = 2 * kSums;
  if constexpr (kTokens >= kWidestTile) {
    // All lanes agree, but the compiler must know it.
    const int tokens = __shfl_sync(kAllLanes, corner.tokens(), 0);
    if (tokens <= 64) return multiply(sums_of<64>(sums));
    if (tokens <= 128) return multiply(sums_of<128>(sums));
    if (kTokens > kWidestTile && tokens <= kWidestTile) return multiply(sums_of<kWidestTile>(sums));
  }
  multiply(sums);
}

/// For operands that tensor cores take as they are.
template <typename Operand, int kSums>
__device__ __forceinline__ void multiply_in_place(StageReader& reader, const TileCorner& corner,
                                                  float (&sums)[kSums]) {
  with_filled_sums(corner, sums,
                   [&](auto& filled) { multiply_first<Operand, 2 * kSums>(reader, filled); });
}

}  // namespace sailfin::cuda
