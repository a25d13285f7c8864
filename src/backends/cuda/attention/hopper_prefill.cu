// Flash attention over the paged cache on wgmma. A persistent block takes 128 queries of one KV
// head at a time, and walks their keys, or a piece of them, in blocks of 128 from the last to the
// first.
//
//   warpgroups 0, 1:  64 queries each, in registers. They take turns on the tensor cores, so that
//                     one's softmax runs during the other's products. Within a turn the scores of
//                     a block are issued together with the output of the block before.
//   warp 8, warp 9:   copy keys, and values, a page at a time. The cache is already swizzled.
//   warps 10, 11:     gather the queries of the next tile, for warpgroup 0 and 1.
//
// With an FP8 cache, each of warps 8 to 11 does a quarter of all loading. It copies the codes of
// the next block to a place of its own, and widens them from there into the stages.
//
// With wide heads, blocks have 64 keys, and most dims of the queries stay in shared memory. The
// heads that a latent expands to have queries and keys of 192, of which the last 64 dims stay
// there.

#include "backends/cuda/attention/attention.h"
#include "backends/cuda/attention/cache_layout.cuh"
#include "backends/cuda/attention/hopper_prefill_loaders.cuh"
#include "backends/cuda/attention/hopper_turns.cuh"
#include "backends/cuda/attention/hopper_weights.cuh"
#include "backends/cuda/attention/prefill_work.cuh"
#include "backends/cuda/ptx/dependent_launch.cuh"
#include "backends/cuda/ptx/wgmma.cuh"

namespace sailfin::cuda {
namespace prefill {
namespace {

constexpr int kComputeWarps = 8;
constexpr int kThreads = 3 * kWarpgroupSize;
constexpr int kGroups = kComputeWarps / 4;
/// Named barriers from here on are for one warpgroup each.
constexpr int kFirstGroupBarrier = Turns<kGroups>::kFirstFreeBarrier;

/// One warpgroup's work on one tile.
template <typename T, int kDim, bool kIsFp8, int kKeyDim>
class TileAttention {
  using Layout = HeadLayout<kDim>;
  /// That of the queries too, and of the output on its way through shared memory.
  using Keys = HeadLayout<kKeyDim>;
  using Memory = PrefillMemory<kDim, kKeyDim>;
  static constexpr bool kIsWide = Memory::kIsWide;
  static constexpr int kBlockKeys = kBlockKeysOf<kDim>;
  /// The steps of 16 dims for which the queries are in registers.
  static constexpr int kHeldSteps = kDim == kWideHead ? (kIsFp8 ? 2 : 4) : kDim / 16;

 public:
  __device__ TileAttention(const LayerCache& cache, const Memory& memory, int warp,
                           RingCursor& ring)
      : memory_(memory), warp_(warp), ring_(ring), softmax_(cache) {}

  __device__ __forceinline__ void run(const PrefillParams& params, int round) {
    const AttentionArgs& args = params.args;
    take_queries(round);
    const PrefillWork& work = memory_.work(group(), round);
    const VisibleKeys visible = work.visible_keys(args.shape.window, own_query());
    const int end = first_block<kDim>(work.tile);
    // Blocks that start in this range are wholly visible to the whole tile.
    const int first_clear =
        max(first_visible_key(args.shape.window, work.position(kPrefillQueries - 1)), end);
    const int last_clear = work.position(0) + 1 - kBlockKeys;
    int key = last_block<kDim>(work.tile);

    wait_for_phase(memory_.full(kKeys, ring_.stage), ring_.parity);
    Turns<kGroups>::take(group());
    issue_scores();
    Turns<kGroups>::pass(group());
    wait_for_products<0>();
    pin_registers(scores_);
    release(kKeys, ring_.stage);
    mask_scores(scores_, key, visible);
    softmax_.weigh(scores_);
    pack_all_weights<T>(scores_, weights_);
#pragma unroll
    for (float& sum : output_) sum = 0;

    // Three loops, so that the middle one, which does nearly all the work, has no branch.
    key -= kBlockKeys;
#pragma unroll 1
    for (; key >= end && key > last_clear; key -= kBlockKeys) take_block<true>(key, visible);
#pragma unroll 1
    for (; key >= first_clear; key -= kBlockKeys) take_block<false>(key, visible);
#pragma unroll 1
    for (; key >= end; key -= kBlockKeys) take_block<true>(key, visible);

    softmax_.correct(output_);
    wait_for_phase(memory_.full(kValues, ring_.stage), ring_.parity);
    issue_output(ring_.stage);
    wait_for_products<0>();
    pin_registers(output_);
    release(kValues, ring_.stage);
    ring_.advance(kStages);
    if (work.tile.partial != kWholeTile) {
      work.store_partials(params, own_query(), softmax_, output_);
    } else {
      work.take_sinks(args, own_query(), softmax_, output_);
      work.store_log_sums(params, own_query(), softmax_);
      softmax_.normalize(args.cache, output_);
      if constexpr (kIsWide) sync_group();
      store_output(args, work);
    }
    if constexpr (kIsWide) release_queries();
  }

 private:
  static __device__ int lane() { return threadIdx.x % kWarpSize; }
  __device__ int own_query() const { return 16 * warp_ + lane() / 4; }
  __device__ int group() const { return warp_ / 4; }
  __device__ void sync_group() const { sync_named(kFirstGroupBarrier + group(), kWarpgroupSize); }
  __device__ void release_queries() const {
    __syncwarp();
    release(kQueries, group());
  }
  __device__ void release(Plane plane, int stage) const {
    if (lane() == 0) arrive(memory_.empty(plane, stage));
  }

  /// The scores of the block at `key`, and the output of the block before it.
  template <bool kIsMasked>
  __device__ __forceinline__ void take_block(int key, const VisibleKeys& visible) {
    const RingCursor before = ring_;
    ring_.advance(kStages);
    wait_for_phase(memory_.full(kKeys, ring_.stage), ring_.parity);
    Turns<kGroups>::take(group());
    issue_scores();
    softmax_.correct(output_);
    wait_for_phase(memory_.full(kValues, before.stage), before.parity);
    issue_output(before.stage);
    Turns<kGroups>::pass(group());
    wait_for_products<1>();
    pin_registers(scores_);
    release(kKeys, ring_.stage);
    if constexpr (kIsMasked) mask_scores(scores_, key, visible);
    softmax_.weigh(scores_);
    pin_registers(scores_);
    wait_for_products<0>();
    pin_registers(output_);
    release(kValues, before.stage);
    pack_all_weights<T>(scores_, weights_);
  }

  __device__ __forceinline__ void take_queries(int round) {
    wait_for_phase(memory_.full(kQueries, group()), round & 1);
#pragma unroll
    for (int step = 0; step < kHeldSteps; ++step) {
      load_matrices(queries_[step], memory_.buffer(kQueries, 0) + matrix_offset(step));
    }
    if constexpr (kIsWide) {
      publish_queries();
    } else {
      release_queries();
    }
#pragma unroll
    for (auto& step : queries_) CacheScaling<T, kIsFp8>::lift_queries(step);
  }

  /// Readies those that stay in shared memory for wgmma.
  __device__ __forceinline__ void publish_queries() const {
    using Scaling = CacheScaling<T, kIsFp8>;
#pragma unroll
    for (int step = kHeldSteps; Scaling::kLiftBits > 0 && step < kDim / 16; ++step) {
      const SharedAddress row = memory_.buffer(kQueries, 0) + matrix_offset(step);
      std::uint32_t matrices[4];
      load_matrices(matrices, row);
      Scaling::lift_queries(matrices);
      store_matrices(row, matrices);
    }
    fence_async_proxy();
    sync_group();
  }

  /// This lane's row among the four matrices of the warp's 16 queries by dims 16 * step on.
  __device__ int matrix_offset(int step) const {
    return Keys::offset(16 * warp_ + lane() % 16, 2 * step + lane() / 16);
  }

  __device__ __forceinline__ void issue_scores() {
    const std::uint64_t keys =
        describe_operand(memory_.buffer(kKeys, ring_.stage), Keys::kOctetBytes);
    const std::uint64_t queries =
        describe_operand(memory_.buffer(kQueries, group()), Keys::kOctetBytes);
    const auto dims = [](std::uint64_t operand, int step) {
      return advance_operand(operand, step / 4 * Layout::kAtomBytes + step % 4 * 32);
    };
    begin_products();
#pragma unroll
    for (int step = 0; step < kHeldSteps; ++step) {
      wgmma<T, 0>(scores_, queries_[step], dims(keys, step), step > 0);
    }
#pragma unroll
    for (int step = kHeldSteps; step < kKeyDim / 16; ++step) {
      wgmma<T>(scores_, dims(queries, step), dims(keys, step), true);
    }
    commit_products();
  }

  __device__ __forceinline__ void issue_output(int stage) {
    const std::uint64_t values =
        describe_operand(memory_.buffer(kValues, stage), Layout::kOctetBytes, Layout::kAtomBytes);
    pin_registers(output_);
    issue_weighted_values<T, Layout>(output_, weights_, values, true);
  }

  /// Through the warp's own rows of shared memory, so that whole heads are stored at once.
  __device__ __forceinline__ void store_output(const AttentionArgs& args, const PrefillWork& work) {
#pragma unroll
    for (int step = 0; step < kDim / 16; ++step) {
      std::uint32_t matrices[4];
      pack_weights<T>(&output_[8 * step], matrices);
      store_matrices(memory_.output() + matrix_offset(step), matrices);
    }
    const int own = 16 * warp_ + lane() % 16;
    const auto own_head = reinterpret_cast<std::uintptr_t>(
        work.has_query(own) ? work.output_head<T, kDim>(args, own) : nullptr);
    __syncwarp();
    const int vector = lane() % Layout::kTokenVectors;
#pragma unroll
    for (int first = 0; first < 16; first += kWarpSize / Layout::kTokenVectors) {
      const int row = first + lane() / Layout::kTokenVectors;
      auto* head = reinterpret_cast<uint4*>(__shfl_sync(kAllLanes, own_head, row));
      const uint4 values = load_shared(memory_.output() + Keys::offset(16 * warp_ + row, vector));
      if (head != nullptr) head[vector] = values;
    }
    __syncwarp();
  }

  const Memory& memory_;
  int warp_;
  RingCursor& ring_;
  OnlineSoftmax<T, kDim, kIsFp8> softmax_;
  std::uint32_t queries_[kHeldSteps][4];
  float scores_[kBlockKeys / 2];
  std::uint32_t weights_[kBlockKeys / 16][4];
  float output_[kDim / 2];
};

template <typename T, int kDim, bool kIsFp8, int kKeyDim = kDim>
__global__ void __launch_bounds__(kThreads, 1)
    hopper_prefill(const __grid_constant__ PrefillParams params) {
  const AttentionArgs& args = params.args;
  constexpr int kLoaderRegisters = kIsFp8 ? 56 : 40;
  constexpr int kComputeRegisters = kIsFp8 ? 224 : 232;
  extern __shared__ __align__(kSwizzleAtomBytes) std::byte prefill_shared[];
  const PrefillMemory<kDim, kKeyDim> memory = {shared_address(prefill_shared)};
  if (threadIdx.x < kStages) {
    const int stage = threadIdx.x;
    for (const Plane plane : {kKeys, kValues}) {
      init_barrier(memory.full(plane, stage), kIsFp8 ? kLoaderWarps : 1);
      init_barrier(memory.empty(plane, stage), kComputeWarps);
    }
    init_barrier(memory.full(kQueries, stage), kIsFp8 ? kGroupQueries : kWarpSize);
    init_barrier(memory.empty(kQueries, stage), kComputeWarps / 2);
    for (int loader = 0; kIsFp8 && loader < kLoaderWarps; ++loader) {
      init_barrier(memory.codes_full(static_cast<Plane>(threadIdx.x), loader), 1);
    }
    publish_barriers();
  }
  __syncthreads();
  release_successor();

  const int warp = uniform_warp_index();
  if (warp >= kComputeWarps) {
    shrink_registers<kLoaderRegisters>();
    const int loader = warp - kComputeWarps;
    if constexpr (kIsFp8) {
      CodeLoader<T, kDim>(params, memory, loader).run();
    } else if (loader < kQueries) {
      load_plane(params, memory, static_cast<Plane>(loader));
    } else {
      load_queries<T>(params, memory, loader - kQueries);
    }
  } else {
    grow_registers<kComputeRegisters>();
    Turns<kGroups>::open(warp / 4);
    const PrefillSchedule schedule(params);
    RingCursor ring;
    for (int round = 0; schedule.has_round(round); ++round) {
      TileAttention<T, kDim, kIsFp8, kKeyDim>(args.cache, memory, warp, ring).run(params, round);
    }
    Turns<kGroups>::close(warp / 4);
  }
}

}  // namespace
}  // namespace prefill

void launch_hopper_prefill(const Queue& queue, const PrefillParams& params) {
  const unsigned blocks = prefill::persistent_blocks(queue);
  with_head(params.args, [&]<typename T, int kDim, bool kIsFp8>() {
    using Memory = prefill::PrefillMemory<kDim>;
    constexpr unsigned kBytes = kIsFp8 ? Memory::kBytesWithCodes : Memory::kBytes;
    launch(queue, prefill::hopper_prefill<T, kDim, kIsFp8>, {blocks, prefill::kThreads, kBytes},
           params);
  });
}

void launch_hopper_expanded_prefill(const Queue& queue, const PrefillParams& params) {
  constexpr int kKeyDim = kExpandedHead + kLatentRope;
  constexpr unsigned kBytes = prefill::PrefillMemory<kExpandedHead, kKeyDim>::kBytes;
  with_element(params.args.qkv.type, [&]<typename T>() {
    launch(queue, prefill::hopper_prefill<T, kExpandedHead, false, kKeyDim>,
           {prefill::persistent_blocks(queue), prefill::kThreads, kBytes}, params);
  });
}

}  // namespace sailfin::cuda
