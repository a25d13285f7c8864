// Flash attention over packed sequences on wgmma. A persistent block takes a tile of queries of one
// head at a time, and walks their keys in blocks of 128 from the last to the first. So only the
// block that comes first needs a mask.
//
//   2 or 3 warpgroups:  64 queries each. As in attention/hopper_prefill.cu, they take turns on the
//                       tensor cores. A third hides more of the softmax, which outlasts the
//                       products of narrow heads. It leaves no registers for the queries.
//   the last warpgroup: copies the queries, and fills a ring of stages.
//
// A stage holds what one turn reads: the keys of a block, and the values of the block before it.
// Their rows lie side by side, so that heads of 72 to 96 take three swizzled atoms and not four:
//
//   [values 0-63] [values 64-95 | keys 0-31] [keys 32-95]

#include "backends/cuda/attention/hopper_turns.cuh"
#include "backends/cuda/attention/hopper_weights.cuh"
#include "backends/cuda/packed/packed.h"
#include "backends/cuda/packed/packed_tiles.cuh"
#include "backends/cuda/ptx/dependent_launch.cuh"

namespace sailfin::cuda {

namespace {

constexpr int kBlockKeys = 128;
constexpr int kGroupQueries = 64;
constexpr int kStages = 3;
static_assert(kCopyThreads == kWarpgroupSize, "one warpgroup copies");

/// Rows of any width, cut into planes that are one swizzled atom wide.
template <int kTokens>
struct AtomPlanes {
  using Plane = HeadLayout<64>;
  static constexpr int kOctetBytes = Plane::kOctetBytes;
  static constexpr int kPlaneBytes = kTokens * Plane::kTokenBytes;

  static constexpr int bytes(int vectors) {
    return ceil_div(vectors, Plane::kRowVectors) * kPlaneBytes;
  }
  static __device__ __forceinline__ int offset(unsigned token, unsigned vector) {
    return vector / Plane::kRowVectors * kPlaneBytes +
           Plane::offset(token, vector % Plane::kRowVectors);
  }
  /// From the start of an operand to its vectors from this one on.
  static constexpr int operand_offset(int vector) {
    return vector / Plane::kRowVectors * kPlaneBytes + vector % Plane::kRowVectors * 16;
  }
};

template <int kDim, int kGroups>
struct PackedMemory {
  static constexpr int kQueries = kGroups * kGroupQueries;
  using Stage = AtomPlanes<kBlockKeys>;
  using Queries = AtomPlanes<kQueries>;
  /// A product of queries and keys sums 16 dims.
  static constexpr int kSteps = ceil_div(kDim, 16);
  static constexpr int kFirstKeyVector = round_up(kDim, 32) / kVectorSize;
  static constexpr int kStageBytes = Stage::bytes(kFirstKeyVector + 2 * kSteps);
  static constexpr int kBarriersOffset = kStages * kStageBytes + Queries::bytes(2 * kSteps);
  static constexpr int kBytes = kBarriersOffset + 2 * (kStages + 1) * kBarrierSize;
  static_assert(kBytes <= kMaxSharedBytes, "the stages and the queries fit");
  /// The queries have a buffer and barriers as if they were one more stage.
  static constexpr int kQueryStage = kStages;

  __device__ SharedAddress buffer(int stage) const { return start + stage * kStageBytes; }
  __device__ SharedAddress full(int stage) const {
    return start + kBarriersOffset + 2 * stage * kBarrierSize;
  }
  __device__ SharedAddress empty(int stage) const { return full(stage) + kBarrierSize; }

  SharedAddress start;
};

/// Calls visit(tile, its blocks of keys, parity) for each of the block's tiles. Parities alternate.
template <typename Tile, typename Visit>
__device__ __forceinline__ void for_each_tile(const PackedAttentionArgs& args, const Visit& visit) {
  int parity = 0;
#pragma unroll 1
  for (int index = blockIdx.x; index < Tile::count(args); index += gridDim.x) {
    const Tile tile(args, index);
    // The shuffle tells the compiler that the warp stays together.
    const int blocks =
        __shfl_sync(kAllLanes, tile.queries() > 0 ? ceil_div(tile.end_key(), kBlockKeys) : 0, 0);
    if (blocks == 0) continue;
    visit(tile, blocks, parity);
    parity ^= 1;
  }
}

template <typename T, int kDim, int kGroups>
__device__ __forceinline__ void load_tiles(const PackedAttentionArgs& args,
                                           const PackedMemory<kDim, kGroups>& memory) {
  using Memory = PackedMemory<kDim, kGroups>;
  using Tile = PackedTile<T, Memory::kQueries>;
  const auto publish = [&](int stage) {
    expect_copies(memory.full(stage));
    arrive(memory.full(stage));
  };
  RingCursor ring;
  for_each_tile<Tile>(args, [&](const Tile& tile, int blocks, int parity) {
    wait_for_phase(memory.empty(Memory::kQueryStage), parity ^ 1);
    copy_heads<typename Memory::Queries, Memory::kQueries, 2 * Memory::kSteps>(
        args, memory.buffer(Memory::kQueryStage), tile.query(0), tile.queries());
    publish(Memory::kQueryStage);

    const int end = tile.end_key();
    const T* const keys = tile.key(0);
#pragma unroll 1
    for (int key = blocks * kBlockKeys; key >= 0; key -= kBlockKeys) {
      const SharedAddress stage = memory.buffer(ring.stage);
      const T* const block = keys + key * args.qkv.columns;
      wait_for_phase(memory.empty(ring.stage), ring.parity ^ 1);
      if (key > 0) {
        copy_heads<typename Memory::Stage, kBlockKeys, 2 * Memory::kSteps, Memory::kFirstKeyVector>(
            args, stage, block - kBlockKeys * args.qkv.columns, end - key + kBlockKeys);
      }
      if (key < end) {
        copy_heads<typename Memory::Stage, kBlockKeys, kDim / kVectorSize>(
            args, stage, block + args.heads.kv_heads * args.heads.head_dim, end - key);
      }
      publish(ring.stage);
      ring.advance(kStages);
    }
  });
  commit_copies();
  wait_for_copies<0>();
}

/// One warpgroup's work on one tile.
template <typename T, int kDim, int kGroups>
class TileAttention {
  using Memory = PackedMemory<kDim, kGroups>;
  static constexpr bool kHoldsQueries = kGroups == 2;

 public:
  using Tile = PackedTile<T, Memory::kQueries>;

  __device__ TileAttention(const Memory& memory, int warp, RingCursor& ring, float scale)
      : memory_(memory), warp_(warp), ring_(ring), softmax_(LayerCache()) {
    softmax_.scale = scale;
  }

  __device__ __forceinline__ void run(const Tile& tile, int blocks, int parity) {
    take_queries(parity);
    await_stage();
    Turns<kGroups>::take(group());
    issue_scores();
    Turns<kGroups>::pass(group());
    wait_for_products<0>();
    pin_registers(scores_);
    leave_stage();
    mask_scores(scores_, (blocks - 1) * kBlockKeys, tile.visible_keys(own_query()));
    softmax_.weigh(scores_);
    pack_all_weights<T>(scores_, weights_);
#pragma unroll
    for (float& sum : output_) sum = 0;

#pragma unroll 1
    for (; blocks > 1; --blocks) take_block();
    if constexpr (!kHoldsQueries) release(Memory::kQueryStage);

    softmax_.correct(output_);
    await_stage();
    issue_output();
    wait_for_products<0>();
    pin_registers(output_);
    leave_stage();
    softmax_.normalize(LayerCache(), output_);
    tile.store(own_query(), output_);
  }

 private:
  static __device__ int lane() { return threadIdx.x % kWarpSize; }
  __device__ int own_query() const { return 16 * warp_ + lane() / 4; }
  __device__ int group() const { return warp_ / 4; }
  __device__ void release(int stage) const {
    if (lane() == 0) arrive(memory_.empty(stage));
  }
  /// The copies are ordinary writes, which wgmma sees only after a fence.
  __device__ void await_stage() const {
    wait_for_phase(memory_.full(ring_.stage), ring_.parity);
    fence_async_proxy();
  }
  __device__ void leave_stage() {
    release(ring_.stage);
    ring_.advance(kStages);
  }

  __device__ __forceinline__ void take_block() {
    await_stage();
    Turns<kGroups>::take(group());
    issue_scores();
    softmax_.correct(output_);
    issue_output();
    Turns<kGroups>::pass(group());
    wait_for_products<1>();
    pin_registers(scores_);
    softmax_.weigh(scores_);
    pin_registers(scores_);
    wait_for_products<0>();
    pin_registers(output_);
    leave_stage();
    pack_all_weights<T>(scores_, weights_);
  }

  __device__ __forceinline__ void take_queries(int parity) {
    wait_for_phase(memory_.full(Memory::kQueryStage), parity);
    if constexpr (kHoldsQueries) {
#pragma unroll
      for (int step = 0; step < Memory::kSteps; ++step) {
        load_matrices(queries_[step], memory_.buffer(Memory::kQueryStage) +
                                          Memory::Queries::offset(16 * warp_ + lane() % 16,
                                                                  2 * step + lane() / 16));
      }
      __syncwarp();
      release(Memory::kQueryStage);
    }
  }

  __device__ __forceinline__ void issue_scores() {
    constexpr int kOctetBytes = Memory::Stage::kOctetBytes;
    const std::uint64_t stage = describe_operand(memory_.buffer(ring_.stage), kOctetBytes);
    const std::uint64_t queries = describe_operand(
        memory_.buffer(Memory::kQueryStage) + group() * kGroupQueries / 8 * kOctetBytes,
        kOctetBytes);
    begin_products();
#pragma unroll
    for (int step = 0; step < Memory::kSteps; ++step) {
      const std::uint64_t keys =
          advance_operand(stage, Memory::Stage::operand_offset(Memory::kFirstKeyVector + 2 * step));
      if constexpr (kHoldsQueries) {
        wgmma<T, 0>(scores_, queries_[step], keys, step > 0);
      } else {
        wgmma<T>(scores_, advance_operand(queries, Memory::Queries::operand_offset(2 * step)), keys,
                 step > 0);
      }
    }
    commit_products();
  }

  __device__ __forceinline__ void issue_output() {
    using Stage = typename Memory::Stage;
    const std::uint64_t values =
        describe_operand(memory_.buffer(ring_.stage), Stage::kOctetBytes, Stage::kPlaneBytes);
    pin_registers(output_);
    issue_weighted_values<T, Stage>(output_, weights_, values, true);
  }

  const Memory& memory_;
  int warp_;
  RingCursor& ring_;
  OnlineSoftmax<T, 64, false> softmax_;
  std::uint32_t queries_[Memory::kSteps][4];
  float scores_[kBlockKeys / 2];
  std::uint32_t weights_[kBlockKeys / 16][4];
  float output_[kDim / 2];
};

template <typename T, int kDim, int kGroups>
__global__ void __launch_bounds__((kGroups + 1) * kWarpgroupSize, 1)
    hopper_packed_attention(const __grid_constant__ PackedAttentionArgs args) {
  using Attention = TileAttention<T, kDim, kGroups>;
  using Tile = typename Attention::Tile;
  constexpr int kComputeWarps = 4 * kGroups;
  extern __shared__ __align__(kSwizzleAtomBytes) std::byte packed_shared[];
  const PackedMemory<kDim, kGroups> memory = {shared_address(packed_shared)};
  if (threadIdx.x <= kStages) {
    init_barrier(memory.full(threadIdx.x), kCopyThreads);
    init_barrier(memory.empty(threadIdx.x), kComputeWarps);
    publish_barriers();
  }
  __syncthreads();
  release_successor();
  wait_for_predecessor();

  const int warp = uniform_warp_index();
  if (warp >= kComputeWarps) {
    shrink_registers<kGroups == 2 ? 56 : 32>();
    load_tiles<T>(args, memory);
  } else {
    grow_registers<kGroups == 2 ? 224 : 160>();
    Turns<kGroups>::open(warp / 4);
    RingCursor ring;
    for_each_tile<Tile>(args, [&](const Tile& tile, int blocks, int parity) {
      Attention(memory, warp, ring, args.scale * kLog2E).run(tile, blocks, parity);
    });
    Turns<kGroups>::close(warp / 4);
  }
}

template <typename T, int kDim, int kGroups>
void launch_with(const Queue& queue, const PackedAttentionArgs& args) {
  using Memory = PackedMemory<kDim, kGroups>;
  const unsigned blocks =
      std::min(queue.gpu.multiprocessors, PackedTile<T, Memory::kQueries>::count(args));
  launch(queue, hopper_packed_attention<T, kDim, kGroups>,
         {blocks, (kGroups + 1) * kWarpgroupSize, Memory::kBytes}, args);
}

/// Whether three warpgroups finish sooner than two, though their waves of tiles are coarser.
template <typename T>
bool prefers_three_groups(const Queue& queue, const PackedAttentionArgs& args) {
  constexpr std::int64_t kLongSequence = 1024;
  // Of a tile of three warpgroups, in tiles of two: 1.17 to 1.27 on an H100.
  constexpr double kRelativeTime = 1.25;
  const int blocks = queue.gpu.multiprocessors;
  return args.qkv.rows >= kLongSequence * args.sequences.count &&
         kRelativeTime * ceil_div(PackedTile<T, 3 * kGroupQueries>::count(args), blocks) <
             ceil_div(PackedTile<T, 2 * kGroupQueries>::count(args), blocks);
}

}  // namespace

void launch_hopper_packed_attention(const Queue& queue, const PackedAttentionArgs& args) {
  with_packed_head<64, 72, 80, 96, 128>(args, [&]<typename T, int kDim>() {
    // Wider heads lack the registers, and causal tiles must end where blocks of keys do.
    if constexpr (kDim <= 72) {
      const int groups =
          queue.tuning->get("packed_groups", prefers_three_groups<T>(queue, args) ? 3 : 2);
      if (groups == 3 && !args.is_causal) return launch_with<T, kDim, 3>(queue, args);
    }
    launch_with<T, kDim, 2>(queue, args);
  });
}

}  // namespace sailfin::cuda
