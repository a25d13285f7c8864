// Split heads (split_head.cuh) on wgmma: prefills over a 16-bit cache, and all spans over a latent
// one. A persistent block walks the keys of a tile in blocks of 32, from the last to the first.
//
//   warpgroups 0, 1:  one half of the dims each, of 64 queries. The scores of a block are issued
//                     together with the output of the block before, so the exchange of scores and
//                     the softmax run during that product.
//   warp 8, warp 9:   copy keys, and values, as in hopper_prefill.cu. With FP8 latents, warps 8 to
//                     11 each widen a quarter of a block.

#include "backends/cuda/attention/attention.h"
#include "backends/cuda/attention/hopper_split_loaders.cuh"
#include "backends/cuda/attention/hopper_weights.cuh"
#include "backends/cuda/ptx/wgmma.cuh"

namespace sailfin::cuda {
namespace split {
namespace {

constexpr int kThreads = kWarpThreads + kWarpgroupSize;

/// One warp's work in one pass.
template <typename T, typename Memory>
class PassAttention {
  static constexpr bool kIsLatent = Memory::kHasLatents;
  static constexpr int kHeldSteps = Memory::kHeldSteps;
  using Queries = Memory::Queries;
  using Scaling = CacheScaling<T, Memory::kHasCodes>;

 public:
  __device__ PassAttention(const LayerCache& cache, const Memory& memory, int warp,
                           RingCursor& ring)
      : memory_(memory), place_(warp), ring_(ring), softmax_(cache) {}

  __device__ __forceinline__ void attend(const PrefillParams& params, const PrefillWork& work,
                                         int first) {
    if constexpr (kIsLatent) {
      load_queries(params, work);
    } else {
      copy_queries(params, work, first);
    }
    const VisibleKeys visible =
        work.visible_keys(kIsLatent ? 0 : params.args.shape.window, place_.own_query(first));
    const int end = prefill::first_block<kSplitHead>(work.tile);
    int key = prefill::last_block<kSplitHead>(work.tile);

    issue_scores();
    wait_for_products<0>();
    weigh(key, visible);
    pack_all_weights<T>(scores_, weights_);
#pragma unroll
    for (float& sum : output_) sum = 0;

#pragma unroll 1
    for (key -= kBlockKeys; key >= end; key -= kBlockKeys) {
      const RingCursor before = ring_;
      ring_.advance(Memory::kStages);
      issue_scores();
      issue_output(before);
      wait_for_products<1>();
      weigh(key, visible);
      end_output(before);
      pack_all_weights<T>(scores_, weights_);
    }

    issue_output(ring_);
    end_output(ring_);
    ring_.advance(Memory::kStages);
  }

  __device__ __forceinline__ void finish(const PrefillParams& params, const PrefillWork& work,
                                         int first) {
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

  /// The same for a latent's, with a quad of lanes for each query. Spare ones are zero.
  __device__ __forceinline__ void load_queries(const PrefillParams& params,
                                               const PrefillWork& work) {
    constexpr int kSharedVectors = Memory::kSharedDims / kVectorSize;
    constexpr int kOwnVectors = kSharedVectors / 4;
    const int in_quad = lane() % 4;
    // The last of each is of the RoPE query.
    std::uint32_t vectors[2][kOwnVectors + 1][4] = {};
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const OwnQuery<T> query(params, work, place_, place_.own_query(0) + 8 * half);
      load_query_operands(query.head, half, queries_);
      if (query.head == nullptr) continue;
      const auto* rest = reinterpret_cast<const uint4*>(query.head + 16 * kHeldSteps);
#pragma unroll
      for (int i = 0; i <= kOwnVectors; ++i) {
        reinterpret_cast<uint4&>(vectors[half][i]) =
            (i < kOwnVectors ? rest + 4 * i : reinterpret_cast<const uint4*>(query.rope))[in_quad];
      }
    }
    sync_group();
#pragma unroll
    for (int half = 0; half < 2; ++half) {
#pragma unroll
      for (int i = 0; i <= kOwnVectors; ++i) {
        auto& words = vectors[half][i];
        Scaling::lift_queries(words);
        const int first = i < kOwnVectors ? place_.side * kSharedVectors + 4 * i
                                          : 2 * kSharedVectors + 4 * place_.side;
        store_shared(
            memory_.queries() + Queries::offset(place_.own_query(0) + 8 * half, first + in_quad),
            {words[0], words[1], words[2], words[3]});
      }
    }
#pragma unroll
    for (auto& step : queries_) Scaling::lift_queries(step);
    fence_async_proxy();
    sync_group();
  }

  /// Of the ring's block, once it has arrived. Latents are most of the keys too.
  __device__ __forceinline__ void issue_scores() {
    constexpr Plane kWide = kIsLatent ? kValues : kKeys;
    constexpr int kAtomDims = 64;
    const auto dims = [](std::uint64_t operand, int step) {
      return advance_operand(operand, step / 4 * Layout::kAtomBytes + step % 4 * 32);
    };
    constexpr int kSideBytes = Memory::kSharedDims / kAtomDims * Layout::kAtomBytes;
    const std::uint64_t queries =
        describe_operand(memory_.queries() + place_.side * kSideBytes, Queries::kOctetBytes);
    const std::uint64_t keys = describe_operand(
        memory_.buffer(kWide, ring_.stage) + place_.first_byte(), Layout::kOctetBytes);
    wait_for_phase(memory_.full(kKeys, ring_.stage), ring_.parity);
    if constexpr (kIsLatent) wait_for_phase(memory_.full(kValues, ring_.stage), ring_.parity);
    begin_products();
#pragma unroll
    for (int step = 0; step < kHeldSteps; ++step) {
      wgmma<T, 0>(scores_, queries_[step], dims(keys, step), step > 0);
    }
#pragma unroll
    for (int step = kHeldSteps; step < kOwnSteps; ++step) {
      wgmma<T>(scores_, dims(queries, step - kHeldSteps), dims(keys, step), step > 0);
    }
    if constexpr (kIsLatent) {
      const int own = place_.side * Rope::kTokenBytes / 2;
      const std::uint64_t rope_queries =
          describe_operand(memory_.queries() + 2 * kSideBytes + own, Queries::kOctetBytes);
      const std::uint64_t rope_keys =
          describe_operand(memory_.buffer(kKeys, ring_.stage) + own, Rope::kOctetBytes);
#pragma unroll
      for (int step = 0; step < kOwnRopeSteps; ++step) {
        wgmma<T>(scores_, dims(rope_queries, step), dims(rope_keys, step), true);
      }
    }
    commit_products();
  }

  /// Once the scores of the block at `key` have ended.
  __device__ __forceinline__ void weigh(int key, const VisibleKeys& visible) {
    pin_registers(scores_);
    release(kKeys, ring_.stage);
    add_partner_scores(place_, memory_.exchange(ring_), scores_);
    mask_scores<!kIsLatent>(scores_, key, visible);
    softmax_.weigh(scores_);
    pin_registers(scores_);
  }

  __device__ __forceinline__ void issue_output(const RingCursor& ring) {
    softmax_.correct(output_);
    if constexpr (!kIsLatent) wait_for_phase(memory_.full(kValues, ring.stage), ring.parity);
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

  const Memory& memory_;
  WarpPlace place_;
  RingCursor& ring_;
  OnlineSoftmax<T, kSplitHead, Memory::kHasCodes> softmax_;
  std::uint32_t queries_[std::max(kHeldSteps, 1)][4];
  float scores_[kBlockKeys / 2];
  std::uint32_t weights_[kBlockKeys / 16][4];
  Output output_;
};

template <typename T, typename Memory>
__global__ void __launch_bounds__(kThreads, 1)
    hopper_split_prefill(const __grid_constant__ PrefillParams params) {
  constexpr bool kIsLatent = Memory::kHasLatents;
  constexpr int kComputeRegisters = kIsLatent ? 232 : 224;
  constexpr int kLoaderRegisters = 504 - 2 * kComputeRegisters;
  extern __shared__ __align__(kSwizzleAtomBytes) std::byte split_shared[];
  const Memory memory = {shared_address(split_shared)};
  if (threadIdx.x < Memory::kStages) {
    for (const Plane plane : {kKeys, kValues}) {
      init_barrier(memory.full(plane, threadIdx.x), Memory::kHasCodes ? kLoaderWarps : 1);
      init_barrier(memory.empty(plane, threadIdx.x), kWarps);
    }
    for (int loader = 0;
         static_cast<int>(threadIdx.x) < Memory::kCodeStages && loader < kLoaderWarps; ++loader) {
      init_barrier(memory.codes_full(threadIdx.x, loader), 1);
    }
    publish_barriers();
  }
  __syncthreads();
  release_successor();

  const PrefillSchedule schedule(params);
  const auto for_all_passes = [&](const auto& pass) {
    RingCursor ring;
    wait_for_predecessor();
    for (int round = 0; schedule.has_round(round); ++round) {
      const PrefillWork work = schedule.work(round);
      for_each_pass<kIsLatent>(work, [&](int first) { pass(work, round, first, ring); });
    }
  };
  const int warp = uniform_warp_index();
  if (warp >= kWarps) {
    shrink_registers<kLoaderRegisters>();
    const int loader = warp - kWarps;
    if (kIsLatent && loader == kLoaderWarps - 1 && schedule.has_round(0)) {
      prefetch_latents<Memory::kHasCodes>(params, schedule.work(0).tile);
    }
    if constexpr (Memory::kHasCodes) {
      LatentCodeLoader<T, Memory> codes(params.args, memory, loader);
      for_all_passes([&](const PrefillWork& work, int /*round*/, int /*first*/, RingCursor& ring) {
        codes.load(work.tile, ring);
      });
    } else if (loader <= kValues) {
      for_all_passes([&](const PrefillWork& work, int /*round*/, int /*first*/, RingCursor& ring) {
        prefill::load_plane_blocks<kSplitHead, Memory::kKeyDim, Memory::kStages>(
            params, memory, static_cast<Plane>(loader), work, ring);
      });
    }
  } else {
    grow_registers<kComputeRegisters>();
    for_all_passes([&](const PrefillWork& work, int round, int first, RingCursor& ring) {
      PassAttention<T, Memory> pass(params.args.cache, memory, warp, ring);
      pass.attend(params, work, first);
      // Reading the work again leaves its registers to the queries.
      pass.finish(params, kIsLatent ? schedule.work(recomputed(round)) : work, first);
    });
  }
}

template <typename Memory>
void launch_with(const Queue& queue, const PrefillParams& params) {
  with_element(params.args.qkv.type, [&]<typename T>() {
    launch(queue, hopper_split_prefill<T, Memory>,
           {prefill::persistent_blocks(queue), kThreads, Memory::kBytes}, params);
  });
}

}  // namespace
}  // namespace split

void launch_hopper_split_roles(const Queue& queue, const PrefillParams& params);

void launch_hopper_split_prefill(const Queue& queue, const PrefillParams& params) {
  if (queue.tuning->get("split_roles", getenv("SPLIT_ROLES") != nullptr) != 0)
    return launch_hopper_split_roles(queue, params);
  using split::SplitMemory;
  if (!params.args.shape.is_latent()) {
    split::launch_with<SplitMemory<false, false, 0>>(queue, params);
  } else if (params.args.cache.type == DType::kFloat8) {
    split::launch_with<SplitMemory<true, true, 12>>(queue, params);
  } else {
    split::launch_with<SplitMemory<true, false, 12>>(queue, params);
  }
}

}  // namespace sailfin::cuda
