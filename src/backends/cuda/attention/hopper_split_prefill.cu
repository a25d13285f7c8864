// Prefills of split heads (split_head.cuh) on wgmma, over a 16-bit cache. A persistent block walks
// the keys of a tile in blocks of 32, from the last to the first.
//
//   warpgroups 0, 1:  one half of the dims each, of 64 queries that they copy to shared memory. The
//                     exchange of a block's scores and its softmax run during two products: the
//                     output of the block before, and the scores of the next.
//   warp 8, warp 9:   copy keys, and values, as in hopper_prefill.cu.
//
// With so few queries for each key, L2 limits a lone block. So a pair of blocks makes both passes
// of a tile at once, and loads its keys once. The tiles of decodes fill one pass, and take no pair.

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
/// The steps of 16 dims for which the queries are in registers. Reading the others again for each
/// block keeps the tensor cores waiting.
constexpr int kHeldSteps = 8;
constexpr int kNoStage = -1;

struct SplitParams {
  PrefillParams prefill;
  bool is_paired;
};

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
                           RingCursor& ring, bool is_paired)
      : memory_(memory),
        place_(warp),
        ring_(ring),
        first_empty_(in_block(memory.empty(kKeys, 0), is_paired ? lane() % 2 : 0)),
        releases_(lane() < (is_paired ? 2 : 1)),
        softmax_(cache) {}

  __device__ __forceinline__ void run(const PrefillParams& params, const PrefillWork& work,
                                      int first) {
    copy_queries(params, work, first);
    const VisibleKeys visible =
        work.visible_keys(params.args.shape.window, place_.own_query(first));
    const int end = prefill::first_block<kSplitHead>(work.tile);
    int key = prefill::last_block<kSplitHead>(work.tile);

#pragma unroll
    for (float& sum : output_) sum = 0;
    pin_registers(output_);
    issue_scores(ring_);
    end_scores();
    add_up_scores();
    int held_values = kNoStage;
#pragma unroll 1
    for (; key > end; key -= kBlockKeys) {
      const RingCursor own = ring_;
      ring_.advance(kStages);
      issue_scores(ring_);
      weigh(key, visible);
      // With products under way at every point of the loop, the compiler would wait for each.
      end_scores();
      release(kValues, held_values);
      issue_output(own);
      held_values = own.stage;
      add_up_scores();
    }
    weigh(key, visible);
    wait_for_products<0>();
    release(kValues, held_values);
    issue_output(ring_);
    wait_for_products<0>();
    pin_registers(output_);
    release(kValues, ring_.stage);
    ring_.advance(kStages);
    finish_pass(params, work, place_, first, softmax_, output_);
  }

 private:
  static __device__ int lane() { return threadIdx.x % kWarpSize; }
  __device__ void sync_group() const {
    sync_named(kFirstFreeBarrier + place_.side, kWarpgroupSize);
  }
  __device__ void release(Plane plane, int stage) const {
    arrive_in_cluster_if(releases_ && stage != kNoStage,
                         first_empty_ + memory_.empty(plane, stage) - memory_.empty(kKeys, 0));
  }

  /// The warp's dims of its 16 queries, a query at a time. Spare ones repeat the tile's first.
  __device__ __forceinline__ void copy_queries(const PrefillParams& params, const PrefillWork& work,
                                               int first) {
    static_assert(kOwnDims == kWarpSize * kVectorSize, "a lane copies one vector of each");
    const int own = first + 16 * place_.pair + lane() % 16;
    const auto own_head = reinterpret_cast<std::uintptr_t>(
        work.query_head<T, kSplitHead>(params, work.has_query(own) ? own : 0));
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
#pragma unroll
    for (int step = 0; step < kHeldSteps; ++step) {
      load_matrices(
          queries_[step],
          memory_.queries() + Layout::offset(16 * place_.pair + lane() % 16,
                                             place_.side * kWarpSize + 2 * step + lane() / 16));
    }
  }

  __device__ __forceinline__ void issue_scores(const RingCursor& ring) {
    const auto describe = [&](SharedAddress buffer) {
      return describe_operand(buffer + place_.first_byte(), Layout::kOctetBytes);
    };
    const std::uint64_t queries = describe(memory_.queries());
    const std::uint64_t keys = describe(memory_.buffer(kKeys, ring.stage));
    wait_for_phase(memory_.full(kKeys, ring.stage), ring.parity);
    begin_products();
#pragma unroll
    for (int step = 0; step < kOwnSteps; ++step) {
      const int bytes = step / 4 * Layout::kAtomBytes + step % 4 * 32;
      if (step < kHeldSteps) {
        wgmma<T, 0>(own_scores_, queries_[step], advance_operand(keys, bytes), step > 0);
      } else {
        wgmma<T>(own_scores_, advance_operand(queries, bytes), advance_operand(keys, bytes), true);
      }
    }
    commit_products();
  }

  __device__ __forceinline__ void end_scores() {
    wait_for_products<0>();
    pin_registers(own_scores_);
    release(kKeys, ring_.stage);
  }

  __device__ __forceinline__ void add_up_scores() {
#pragma unroll
    for (int i = 0; i < kBlockKeys / 2; ++i) scores_[i] = own_scores_[i];
    add_partner_scores(place_, memory_.exchange(ring_.stage), scores_);
    pin_registers(scores_);
  }

  __device__ __forceinline__ void weigh(int key, const VisibleKeys& visible) {
    mask_scores(scores_, key, visible);
    softmax_.weigh(scores_);
    pin_weights(softmax_);
  }

  /// The tensor cores may be idle until it has issued, and few blocks have a new largest score.
  __device__ __forceinline__ void issue_output(const RingCursor& ring) {
    pin_registers(output_);
    pack_all_weights<T>(scores_, weights_);
    if (__any_sync(kAllLanes, softmax_.correction[0] != 1 || softmax_.correction[1] != 1)) {
      softmax_.correct(output_);
    }
    wait_for_phase(memory_.full(kValues, ring.stage), ring.parity);
    const std::uint64_t values =
        describe_operand(memory_.buffer(kValues, ring.stage) + place_.first_byte(),
                         Layout::kOctetBytes, Layout::kAtomBytes);
    pin_registers(output_);
    issue_weighted_values<T, Layout>(output_, weights_, values, true);
  }

  const SplitMemory& memory_;
  WarpPlace place_;
  RingCursor& ring_;
  /// In the block to which this lane releases stages, if it does.
  SharedAddress first_empty_;
  bool releases_;
  OnlineSoftmax<T, kSplitHead, false> softmax_;
  std::uint32_t queries_[kHeldSteps][4];
  /// Over the warp's dims, and over all.
  float own_scores_[kBlockKeys / 2];
  float scores_[kBlockKeys / 2];
  std::uint32_t weights_[kBlockKeys / 16][4];
  Output output_;
};

template <typename T>
__global__ void __launch_bounds__(kThreads, 1)
    hopper_split_prefill(const __grid_constant__ SplitParams launch) {
  const PrefillParams& params = launch.prefill;
  const bool is_paired = launch.is_paired;
  extern __shared__ __align__(kSwizzleAtomBytes) std::byte split_shared[];
  const SplitMemory memory = {shared_address(split_shared)};
  if (threadIdx.x < kStages) {
    for (const Plane plane : {kKeys, kValues}) {
      init_barrier(memory.full(plane, threadIdx.x), 1);
      init_barrier(memory.empty(plane, threadIdx.x), is_paired ? 2 * kWarps : kWarps);
    }
    publish_barriers();
  }
  __syncthreads();
  if (is_paired) sync_cluster_relaxed();
  release_successor();

  const auto for_all_passes = [&](const auto& pass) {
    const PrefillSchedule schedule(params, is_paired);
    RingCursor ring;
    wait_for_predecessor();
    for (int round = 0; schedule.has_round(round); ++round) {
      const PrefillWork work = schedule.work(round);
      for_each_pass(work, [&](int first) { pass(work, first, ring); }, is_paired);
    }
  };
  const int warp = uniform_warp_index();
  if (warp >= kWarps) {
    shrink_registers<40>();
    if (warp > kWarps + kValues) return;
    for_all_passes([&](const PrefillWork& work, int /*first*/, RingCursor& ring) {
      prefill::load_blocks<kSplitHead>(params, memory, static_cast<Plane>(warp - kWarps), work,
                                       ring, is_paired);
    });
  } else {
    grow_registers<232>();
    for_all_passes([&](const PrefillWork& work, int first, RingCursor& ring) {
      PassAttention<T>(params.args.cache, memory, warp, ring, is_paired).run(params, work, first);
    });
    // A block must outlive its partner's arrivals at its barriers.
    if (is_paired) sync_cluster_relaxed();
  }
}

}  // namespace
}  // namespace split

void launch_hopper_split_prefill(const Queue& queue, const PrefillParams& params) {
  const bool is_paired = params.args.step.has_prefill && !params.takes_shared &&
                         queue.gpu.resident_clusters(2) > 0 &&
                         queue.tuning->get("prefill_pair", 1) != 0;
  const unsigned team = is_paired ? 2 : 1;
  const Grid grid = {prefill::persistent_blocks(queue) / team * team, split::kThreads,
                     split::SplitMemory::kBytes, team};
  with_element(params.args.qkv.type, [&]<typename T>() {
    launch(queue, split::hopper_split_prefill<T>, grid, {params, is_paired});
  });
}

}  // namespace sailfin::cuda
