// Split heads (split_head.cuh) on wgmma: prefills over a 16-bit cache, and all spans over a latent
// one. A persistent block walks the keys of a tile in blocks of 32, from the last to the first.
//
//   warpgroup 0:      has most of 64 queries in its registers. It scores a block, and hands the
//                     weights over in shared memory, each thread to its like in the next two.
//   warpgroups 1, 2:  sum one half of the values' dims each.
//   warps 12, 13:     copy keys, and values, as in hopper_prefill.cu. With FP8 latents, warps 12 to
//                     15 each widen a quarter of a block.
//
// The tensor cores alternate, so each side's other work runs during the other's products:
//
//   warpgroup 0:      | scores i + 1 | softmax i + 1 | scores i + 2 |
//   warpgroups 1, 2:  | rescale      | output i      | rescale      |

#include "backends/cuda/attention/attention.h"
#include "backends/cuda/attention/hopper_split_loaders.cuh"
#include "backends/cuda/attention/hopper_weights.cuh"
#include "backends/cuda/ptx/quad.cuh"
#include "backends/cuda/ptx/wgmma.cuh"

namespace sailfin::cuda {
namespace split {
namespace {

constexpr int kGroupWarps = kWarpgroupSize / kWarpSize;
constexpr int kComputeThreads = 3 * kWarpgroupSize;
constexpr int kThreads = kComputeThreads + kWarpgroupSize;
constexpr int kComputeRegisters = 160;
constexpr int kLoaderRegisters = 32;
// Named barriers: a block's weights are handed over; they may be multiplied; the scorer's own.
constexpr int kHandBarrier = 1;
constexpr int kTurnBarrier = 2;
constexpr int kScorerBarrier = 3;

/// It has no branch, which after a product would make the compiler wait for it.
__device__ __forceinline__ void sync_named_if(bool condition, int barrier, int threads) {
  asm volatile("{ .reg .pred p; setp.ne.b32 p, %2, 0; @p bar.sync %0, %1; }" ::"r"(barrier),
               "r"(threads), "r"(int{condition})
               : "memory");
}

/// One pass of a block over a tile's keys.
struct Pass {
  int round;
  /// The tile's first query that it takes.
  int first;
  /// Counts the block's passes.
  int index;
};

/// A warp of warpgroup 0, in one pass.
template <typename T, typename Memory>
class Scorer {
  static constexpr bool kIsLatent = Memory::kHasLatents;
  static constexpr int kParts = kIsLatent ? 2 : 1;
  static constexpr int kPartSteps = kLatentRope / 16;
  static constexpr int kSteps = kSplitHead / 16 - kPartSteps;
  using Scaling = CacheScaling<T, Memory::kHasCodes>;

 public:
  __device__ Scorer(const LayerCache& cache, const Memory& memory)
      : memory_(memory), softmax_(cache) {}

  __device__ __forceinline__ void run(const PrefillParams& params, const PrefillWork& work,
                                      const Pass& pass, RingCursor& ring) {
    const WarpPlace place(threadIdx.x / kWarpSize);
    const VisibleKeys visible =
        work.visible_keys(kIsLatent ? 0 : params.args.shape.window, place.own_query(pass.first));
    const int last = prefill::last_block<kSplitHead>(work.tile);
    const int end = prefill::first_block<kSplitHead>(work.tile);
    load_queries(params, work, place, pass.first);
#pragma unroll 1
    for (int key = last; key >= end; key -= kBlockKeys) {
      issue_scores(ring);
      // The block before this one gets its turn, and has by then been taken over.
      sync_named_if(key != last, kTurnBarrier, kComputeThreads);
      wait_for_products<0>();
      pin_registers(scores_);
      memory_.release(kKeys, ring.stage);
      if (!kIsLatent || key + kBlockKeys > min(visible.end[0], visible.end[1])) {
        mask_scores<!kIsLatent>(scores_, key, visible);
      }
      softmax_.weigh(scores_);
      hand_over(ring);
      ring.advance(Memory::kStages);
    }
    store_shared(memory_.results(pass.index),
                 {__float_as_uint(softmax_.largest[0]), __float_as_uint(softmax_.largest[1]),
                  __float_as_uint(softmax_.total[0]), __float_as_uint(softmax_.total[1])});
    sync_named(kTurnBarrier, kComputeThreads);
  }

 private:
  /// A quad of lanes takes each query, in whole vectors. Spare queries are zero.
  __device__ __forceinline__ void load_queries(const PrefillParams& params, const PrefillWork& work,
                                               const WarpPlace& place, int first) {
    const int in_quad = threadIdx.x % 4;
    const OwnQuery<T> own[] = {{params, work, place, place.own_query(first)},
                               {params, work, place, place.own_query(first) + 8}};
    const auto load = [&](const T* head, int index, std::uint32_t(&words)[4]) {
      reinterpret_cast<uint4&>(words) =
          head == nullptr ? uint4{} : reinterpret_cast<const uint4*>(head)[4 * index + in_quad];
    };
    // The products of the pass before have read the old ones.
    sync_named(kScorerBarrier, kWarpgroupSize);
    std::uint32_t vectors[kParts][kPartSteps][4];
#pragma unroll
    for (int i = 0; i < kPartSteps; ++i) {
      load(own[i % 2].head, (kSteps + i) / 2, vectors[0][i]);
      if constexpr (kIsLatent) load(own[i % 2].rope, i / 2, vectors[1][i]);
    }
    // The rest take the registers of those that go to shared memory.
    constexpr int kEarlySteps = kSteps - 2 * kPartSteps;
#pragma unroll
    for (int step = 0; step < kEarlySteps; ++step)
      load(own[step % 2].head, step / 2, queries_[step]);
#pragma unroll
    for (int i = 0; i < kParts * kPartSteps; ++i) {
      auto& words = vectors[i / kPartSteps][i % kPartSteps];
      Scaling::lift_queries(words);
      store_shared(memory_.queries(i / kPartSteps) + Rope::offset(place.own_query(0) + i % 2 * 8,
                                                                  i % kPartSteps / 2 * 4 + in_quad),
                   reinterpret_cast<const uint4&>(words));
    }
#pragma unroll
    for (int step = kEarlySteps; step < kSteps; ++step)
      load(own[step % 2].head, step / 2, queries_[step]);
    fence_async_proxy();
    sync_named(kScorerBarrier, kWarpgroupSize);
#pragma unroll
    for (int step = 0; step < kSteps; step += 2) {
      const uint4 low = transpose_in_quad(queries_[step]);
      const uint4 high = transpose_in_quad(queries_[step + 1]);
      reinterpret_cast<uint4&>(queries_[step]) = {low.x, high.x, low.y, high.y};
      reinterpret_cast<uint4&>(queries_[step + 1]) = {low.z, high.z, low.w, high.w};
    }
#pragma unroll
    for (auto& step : queries_) Scaling::lift_queries(step);
  }

  /// Of the ring's block, once it has arrived. Latents are most of the keys too.
  __device__ __forceinline__ void issue_scores(const RingCursor& ring) {
    const auto dims = [](std::uint64_t operand, int step) {
      return advance_operand(operand, step / 4 * Layout::kAtomBytes + step % 4 * 32);
    };
    const std::uint64_t keys = describe_operand(
        memory_.buffer(kIsLatent ? kValues : kKeys, ring.stage), Layout::kOctetBytes);
    wait_for_phase(memory_.full(kKeys, ring.stage), ring.parity);
    if constexpr (kIsLatent) wait_for_phase(memory_.full(kValues, ring.stage), ring.parity);
    begin_products();
#pragma unroll
    for (int step = 0; step < kSteps; ++step) {
      wgmma<T, 0>(scores_, queries_[step], dims(keys, step), step > 0);
    }
#pragma unroll
    for (int part = 0; part < kParts; ++part) {
      const std::uint64_t queries = describe_operand(memory_.queries(part), Rope::kOctetBytes);
      const std::uint64_t own =
          part == 0 ? dims(keys, kSteps)
                    : describe_operand(memory_.buffer(kKeys, ring.stage), Rope::kOctetBytes);
#pragma unroll
      for (int step = 0; step < kPartSteps; ++step) {
        wgmma<T>(scores_, dims(queries, step), dims(own, step), true);
      }
    }
    commit_products();
  }

  __device__ __forceinline__ void hand_over(const RingCursor& ring) {
    std::uint32_t weights[kBlockKeys / 16][4];
    pack_all_weights<T>(scores_, weights);
#pragma unroll
    for (int step = 0; step < kBlockKeys / 16; ++step) {
      store_shared(memory_.weights(ring, step), reinterpret_cast<const uint4&>(weights[step]));
    }
    *memory_.corrections() = {softmax_.correction[0], softmax_.correction[1]};
    arrive_named(kHandBarrier, kComputeThreads);
  }

  const Memory& memory_;
  OnlineSoftmax<T, kSplitHead, Memory::kHasCodes> softmax_;
  std::uint32_t queries_[kSteps][4];
  float scores_[kBlockKeys / 2];
};

/// A warp of warpgroup 1 or 2, in one pass.
template <typename T, typename Memory>
__device__ __forceinline__ void sum_values(const PrefillParams& params, const Memory& memory,
                                           const PrefillSchedule& schedule, int blocks,
                                           const WarpPlace& place, const Pass& pass,
                                           RingCursor& ring) {
  OnlineSoftmax<T, kSplitHead, Memory::kHasCodes> softmax(params.args.cache);
  Output output = {};
#pragma unroll 1
  for (; blocks > 0; --blocks) {
    sync_named(kHandBarrier, kComputeThreads);
    const float2 corrections = *memory.corrections();
    // After the first blocks, a largest score seldom changes.
    if (__any_sync(kAllLanes, corrections.x != 1 || corrections.y != 1)) {
      softmax.correction[0] = corrections.x;
      softmax.correction[1] = corrections.y;
      softmax.correct(output);
    }
    std::uint32_t weights[4];
    reinterpret_cast<uint4&>(weights) = load_shared(memory.weights(ring, 0));
    const std::uint64_t values =
        describe_operand(memory.buffer(kValues, ring.stage) + place.first_byte(),
                         Layout::kOctetBytes, Layout::kAtomBytes);
    wait_for_phase(memory.full(kValues, ring.stage), ring.parity);
    pin_registers(output);
    sync_named(kTurnBarrier, kComputeThreads);
    // Registers suffice for one step's operand, and the other warpgroup fills the gap. A product
    // may not need more of them than a thread starts with, so each comes in two halves.
#pragma unroll
    for (int step = 0; step < kBlockKeys / 16; ++step) {
      const std::uint64_t own = advance_operand(values, 2 * step * Layout::kOctetBytes);
      if (step > 0) reinterpret_cast<uint4&>(weights) = load_shared(memory.weights(ring, step));
      begin_products();
      wgmma<T, 1>(sums_of<kOwnDims / 2>(output), weights, own, true);
      wgmma<T, 1>(sums_of<kOwnDims / 2, kOwnDims / 2>(output), weights,
                  advance_operand(own, Layout::kOctetBytes / 4), true);
      commit_products();
      wait_for_products<0>();
      pin_registers(output);
    }
    memory.release(kValues, ring.stage);
    ring.advance(Memory::kStages);
  }
  const uint4 results = load_shared(memory.results(pass.index));
  softmax.largest[0] = __uint_as_float(results.x);
  softmax.largest[1] = __uint_as_float(results.y);
  softmax.total[0] = __uint_as_float(results.z);
  softmax.total[1] = __uint_as_float(results.w);
  // Reading the work again leaves its registers to the sums.
  finish_pass(params, schedule.work(recomputed(pass.round)), place, pass.first, softmax, output);
}

template <typename T, typename Memory>
__global__ void __launch_bounds__(kThreads, 1)
    hopper_split_prefill(const __grid_constant__ PrefillParams params) {
  constexpr bool kIsLatent = Memory::kHasLatents;
  extern __shared__ __align__(kSwizzleAtomBytes) std::byte split_shared[];
  const Memory memory = {shared_address(split_shared)};
  if (const int stage = threadIdx.x; stage < Memory::kStages) {
    for (const Plane plane : {kKeys, kValues}) {
      init_barrier(memory.full(plane, stage), Memory::kHasCodes ? kLoaderWarps : 1);
      init_barrier(memory.empty(plane, stage), plane == kKeys ? kGroupWarps : kWarps);
    }
    for (int loader = 0; stage < Memory::kCodeStages && loader < kLoaderWarps; ++loader) {
      init_barrier(memory.codes_full(stage, loader), 1);
    }
    publish_barriers();
  }
  __syncthreads();
  release_successor();

  const PrefillSchedule schedule(params);
  const auto for_all_passes = [&](const auto& visit) {
    RingCursor ring;
    int index = 0;
    wait_for_predecessor();
    for (int round = 0; schedule.has_round(round); ++round) {
      const PrefillWork work = schedule.work(round);
      for_each_pass<kIsLatent>(work, [&](int first) {
        visit(work, Pass{round, first, kIsLatent ? round : index++}, ring);
      });
    }
  };
  const int warp = uniform_warp_index();
  if (warp < kGroupWarps) {
    grow_registers<kComputeRegisters>();
    for_all_passes([&](const PrefillWork& work, const Pass& pass, RingCursor& ring) {
      Scorer<T, Memory>(params.args.cache, memory).run(params, work, pass, ring);
    });
  } else if (warp < kGroupWarps + kWarps) {
    grow_registers<kComputeRegisters>();
    for_all_passes([&](const PrefillWork& work, const Pass& pass, RingCursor& ring) {
      const int keys =
          prefill::last_block<kSplitHead>(work.tile) - prefill::first_block<kSplitHead>(work.tile);
      sum_values<T>(params, memory, schedule, keys / kBlockKeys + 1, WarpPlace(warp - kGroupWarps),
                    pass, ring);
    });
  } else {
    shrink_registers<kLoaderRegisters>();
    const int loader = warp - kGroupWarps - kWarps;
    if (kIsLatent && loader == kLoaderWarps - 1 && schedule.has_round(0)) {
      prefetch_latents<Memory::kHasCodes>(params, schedule.work(0).tile);
    }
    if constexpr (Memory::kHasCodes) {
      LatentCodeLoader<T, Memory> codes(params.args, memory, loader);
      for_all_passes([&](const PrefillWork& work, const Pass& /*pass*/, RingCursor& ring) {
        codes.load(work.tile, ring);
      });
    } else if (loader <= kValues) {
      for_all_passes([&](const PrefillWork& work, const Pass& /*pass*/, RingCursor& ring) {
        prefill::load_plane_blocks<kSplitHead, Memory::kKeyDim, Memory::kStages>(
            params, memory, static_cast<Plane>(loader), work, ring);
      });
    }
  }
}

template <bool kIsLatent, bool kIsFp8>
void launch_with(const Queue& queue, const PrefillParams& params) {
  using Memory = SplitMemory<kIsLatent, kIsFp8>;
  with_element(params.args.qkv.type, [&]<typename T>() {
    launch(queue, hopper_split_prefill<T, Memory>,
           {prefill::persistent_blocks(queue), kThreads, Memory::kBytes}, params);
  });
}

}  // namespace
}  // namespace split

void launch_hopper_split_prefill(const Queue& queue, const PrefillParams& params) {
  if (!params.args.shape.is_latent()) {
    split::launch_with<false, false>(queue, params);
  } else if (params.args.cache.type == DType::kFloat8) {
    split::launch_with<true, true>(queue, params);
  } else {
    split::launch_with<true, false>(queue, params);
  }
}

}  // namespace sailfin::cuda
