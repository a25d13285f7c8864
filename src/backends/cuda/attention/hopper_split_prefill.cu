// Prefills of split heads (split_head.cuh) on wgmma, over a 16-bit cache. A persistent block walks
// the keys of a tile in blocks of 32, from the last to the first.
//
//   warpgroups 0, 1:  one half of the dims each, of 64 queries that they copy to shared memory. The
//                     scores of a block are issued together with the output of the block before, so
//                     the exchange of scores and the softmax run during that product.
//   warp 8, warp 9:   copy keys, and values, as in hopper_prefill.cu.

#include "backends/cuda/attention/attention.h"
#include "backends/cuda/attention/hopper_prefill_loaders.cuh"
#include "backends/cuda/attention/hopper_weights.cuh"
#include "backends/cuda/attention/split_head.cuh"
#include "backends/cuda/ptx/wgmma.cuh"

namespace sailfin::cuda {
namespace split {
namespace {

using prefill::kKeys;
using prefill::kStages;
using prefill::kValues;
using prefill::Plane;

constexpr int kThreads = kWarpThreads + kWarpgroupSize;
constexpr int kBlockKeys = prefill::kBlockKeysOf<kSplitHead>;

/// Keys, values and queries have the cache's layout. Each stage has an exchange of its own, so one
/// barrier for each block is enough.
struct SplitMemory {
  static constexpr int kBufferBytes = kBlockKeys * Layout::kTokenBytes;
  static constexpr int kQueriesOffset = 2 * kStages * kBufferBytes;
  static constexpr int kExchangeOffset = kQueriesOffset + kPassQueries * Layout::kTokenBytes;
  static constexpr int kBarriersOffset = kExchangeOffset + kStages * exchange_bytes(kBlockKeys);
  static constexpr int kBytes = kBarriersOffset + 2 * 2 * kStages * kBarrierSize;
  static_assert(kBytes <= 227 * 1024, "it must fit a multiprocessor");

  __device__ SharedAddress buffer(Plane plane, int stage) const {
    return start + (plane * kStages + stage) * kBufferBytes;
  }
  __device__ SharedAddress queries() const { return start + kQueriesOffset; }
  __device__ SharedAddress exchange(int stage) const {
    return start + kExchangeOffset + stage * exchange_bytes(kBlockKeys);
  }
  __device__ SharedAddress full(Plane plane, int stage) const {
    return start + kBarriersOffset + (plane * kStages + stage) * 2 * kBarrierSize;
  }
  __device__ SharedAddress empty(Plane plane, int stage) const {
    return full(plane, stage) + kBarrierSize;
  }

  SharedAddress start;
};

/// One warp's work in one pass.
template <typename T>
class PassAttention {
 public:
  __device__ PassAttention(const LayerCache& cache, const SplitMemory& memory, int warp,
                           RingCursor& ring)
      : memory_(memory), place_(warp), ring_(ring), softmax_(cache) {}

  __device__ __forceinline__ void run(const PrefillParams& params, const PrefillWork& work,
                                      int first) {
    copy_queries(params, work, first);
    const VisibleKeys visible =
        work.visible_keys(params.args.shape.window, place_.own_query(first));
    const int end = prefill::first_block<kSplitHead>(work.tile);
    int key = prefill::last_block<kSplitHead>(work.tile);

    wait_for_phase(memory_.full(kKeys, ring_.stage), ring_.parity);
    issue_scores();
    wait_for_products<0>();
    weigh(key, visible);
    pack_all_weights<T>(scores_, weights_);
#pragma unroll
    for (float& sum : output_) sum = 0;

#pragma unroll 1
    for (key -= kBlockKeys; key >= end; key -= kBlockKeys) {
      const RingCursor before = ring_;
      ring_.advance(kStages);
      wait_for_phase(memory_.full(kKeys, ring_.stage), ring_.parity);
      issue_scores();
      issue_output(before);
      wait_for_products<1>();
      weigh(key, visible);
      end_output(before);
      pack_all_weights<T>(scores_, weights_);
    }

    issue_output(ring_);
    end_output(ring_);
    ring_.advance(kStages);
    finish_pass(params, work, place_, first, softmax_, output_);
  }

 private:
  static __device__ int lane() { return threadIdx.x % kWarpSize; }
  __device__ void sync_group() const {
    sync_named(kFirstFreeBarrier + place_.side, kWarpgroupSize);
  }
  __device__ void release(Plane plane, int stage) const {
    if (lane() == 0) arrive(memory_.empty(plane, stage));
  }

  /// The warp's dims of its 16 queries, a query at a time. Spare ones repeat the pass's first.
  __device__ __forceinline__ void copy_queries(const PrefillParams& params, const PrefillWork& work,
                                               int first) const {
    static_assert(kOwnDims == kWarpSize * kVectorSize, "a lane copies one vector of each");
    const int own = first + 16 * place_.pair + lane() % 16;
    const auto own_head = reinterpret_cast<std::uintptr_t>(
        work.query_head<T, kSplitHead>(params, work.has_query(own) ? own : first));
    const int vector = place_.side * kWarpSize + lane();
    // The products of the pass before have read the old ones.
    sync_group();
#pragma unroll 4
    for (int row = 0; row < 16; ++row) {
      const auto* head = reinterpret_cast<const uint4*>(__shfl_sync(kAllLanes, own_head, row));
      copy_async(memory_.queries() + Layout::offset(16 * place_.pair + row, vector), head + vector,
                 true);
    }
    commit_copies();
    wait_for_copies<0>();
    fence_async_proxy();
    sync_group();
  }

  __device__ __forceinline__ void issue_scores() {
    const auto describe = [&](SharedAddress buffer) {
      return describe_operand(buffer + place_.first_byte(), Layout::kOctetBytes);
    };
    const std::uint64_t queries = describe(memory_.queries());
    const std::uint64_t keys = describe(memory_.buffer(kKeys, ring_.stage));
    begin_products();
#pragma unroll
    for (int step = 0; step < kOwnSteps; ++step) {
      const int bytes = step / 4 * Layout::kAtomBytes + step % 4 * 32;
      wgmma<T>(scores_, advance_operand(queries, bytes), advance_operand(keys, bytes), step > 0);
    }
    commit_products();
  }

  /// Once the scores of the block at `key` have ended.
  __device__ __forceinline__ void weigh(int key, const VisibleKeys& visible) {
    pin_registers(scores_);
    release(kKeys, ring_.stage);
    add_partner_scores(place_, memory_.exchange(ring_.stage), scores_);
    mask_scores(scores_, key, visible);
    softmax_.weigh(scores_);
    pin_registers(scores_);
  }

  __device__ __forceinline__ void issue_output(const RingCursor& ring) {
    softmax_.correct(output_);
    wait_for_phase(memory_.full(kValues, ring.stage), ring.parity);
    const std::uint64_t values =
        describe_operand(memory_.buffer(kValues, ring.stage) + place_.first_byte(),
                         Layout::kOctetBytes, Layout::kAtomBytes);
    pin_registers(output_);
    issue_weighted_values<T, Layout>(output_, weights_, values, true);
  }

  __device__ __forceinline__ void end_output(const RingCursor& ring) {
    wait_for_products<0>();
    pin_registers(output_);
    release(kValues, ring.stage);
  }

  const SplitMemory& memory_;
  WarpPlace place_;
  RingCursor& ring_;
  OnlineSoftmax<T, kSplitHead, false> softmax_;
  float scores_[kBlockKeys / 2];
  std::uint32_t weights_[kBlockKeys / 16][4];
  Output output_;
};

template <typename T>
__global__ void __launch_bounds__(kThreads, 1)
    hopper_split_prefill(const __grid_constant__ PrefillParams params) {
  extern __shared__ __align__(kSwizzleAtomBytes) std::byte split_shared[];
  const SplitMemory memory = {shared_address(split_shared)};
  if (threadIdx.x < kStages) {
    for (const Plane plane : {kKeys, kValues}) {
      init_barrier(memory.full(plane, threadIdx.x), 1);
      init_barrier(memory.empty(plane, threadIdx.x), kWarps);
    }
    publish_barriers();
  }
  __syncthreads();
  release_successor();

  const auto for_all_passes = [&](const auto& pass) {
    const PrefillSchedule schedule(params);
    RingCursor ring;
    wait_for_predecessor();
    for (int round = 0; schedule.has_round(round); ++round) {
      const PrefillWork work = schedule.work(round);
      for_each_pass(work, [&](int first) { pass(work, first, ring); });
    }
  };
  const int warp = uniform_warp_index();
  if (warp >= kWarps) {
    shrink_registers<56>();
    if (warp > kWarps + kValues) return;
    for_all_passes([&](const PrefillWork& work, int /*first*/, RingCursor& ring) {
      prefill::load_blocks<kSplitHead>(params, memory, static_cast<Plane>(warp - kWarps), work,
                                       ring);
    });
  } else {
    grow_registers<224>();
    for_all_passes([&](const PrefillWork& work, int first, RingCursor& ring) {
      PassAttention<T>(params.args.cache, memory, warp, ring).run(params, work, first);
    });
  }
}

}  // namespace
}  // namespace split

void launch_hopper_split_prefill(const Queue& queue, const PrefillParams& params) {
  with_element(params.args.qkv.type, [&]<typename T>() {
    launch(queue, split::hopper_split_prefill<T>,
           {prefill::persistent_blocks(queue), split::kThreads, split::SplitMemory::kBytes},
           params);
  });
}

}  // namespace sailfin::cuda
