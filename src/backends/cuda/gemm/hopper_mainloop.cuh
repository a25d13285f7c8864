#pragma once

// output^T = weight * input^T. The weight is on wgmma's 64-row side, so a tile can be as few as 8
// tokens wide, and a packed format can be unpacked in registers.
//
//   2 loader warps:   TMA ---> ring of stages (hopper_ring.cuh)
//   1-4 warpgroups:            wgmma on 64 rows each ---> epilogue
//
// A team is `split` x `pair` blocks (GemmPlan). The blocks of a pair take adjacent rows and each
// loads half the tokens for both. The blocks of a split take a range of columns each, and add up
// at the end (hopper_split.cuh).
//
// A grouped product takes its token tiles from a list on the device, each with its own expert.
//
// A Multiplier says what the operands are, and turns the ring's stages into one tile's sums:
//
//   static constexpr Operands kOperands;
//   static void multiply(StageReader&, const TileCorner&, int warp_row, float (&sums)[kSums]);

#include "backends/cuda/gemm/hopper_gather.cuh"
#include "backends/cuda/gemm/hopper_split.cuh"

namespace sailfin::cuda {

template <typename Epilogue, int kSums>
__device__ __forceinline__ void store_tile(const GemmMemory& memory, const Epilogue& epilogue,
                                           int group, int& turn, const float (&sums)[kSums]) {
  const OutputKind kind = memory.params.product.output.kind;
  if (!is_staged(2 * kSums) || kind == OutputKind::kFloat32) {
#pragma unroll
    for (int octet = 0; octet < kSums / 4; ++octet) {
      if (octet == 0 || epilogue.has_octet(octet)) epilogue.store_octet(octet, &sums[4 * octet]);
    }
    return;
  }
  const auto store_all = [&](auto is_gated) {
#pragma unroll
    for (int octet = 0; octet < kSums / 4; octet += kStagedTokens / 8, turn ^= 1) {
      if (!epilogue.has_octet(octet)) break;
      epilogue.template store_staged<decltype(is_gated)::value>(
          octet, &sums[4 * octet], memory.staging(group, turn), kFirstGroupBarrier + group);
    }
  };
  if (kind == OutputKind::kSwiGlu) {
    store_all(std::true_type());
  } else {
    store_all(std::false_type());
  }
}

template <typename T, int kTokens, typename Multiplier>
__device__ __forceinline__ void compute_tiles(const BlockSchedule& schedule,
                                              const GemmMemory& memory, int warp) {
  constexpr bool kIsMixed = Multiplier::kOperands == Operands::kMixed;
  const GemmParams& params = memory.params;
  const GemmPlan& plan = params.plan;
  using Store = Epilogue<T, Multiplier::kOperands != Operands::kDense>;
  StageReader reader(schedule, memory, warp);
  int turn = 0;
  schedule.for_each_tile<Walker::kWarp>([&](const TileCorner& corner) {
    const int warp_row = corner.row + reader.strip * kWarpRows;
    const Store epilogue(params.product.output, warp_row, corner.row + plan.tile_rows, corner);
    float sums[kTokens / 2];
    // The input arrives only after the loader's wait, so the stores below come after it too.
    Multiplier::multiply(reader, corner, warp_row, sums);

    if (kIsMixed && plan.slices > 1) {
      Slices{plan.slices, plan.groups() * kWarpgroupSize, kSliceBarrier}.add_up(sums, memory.ring);
      if (reader.slice > 0) return wait_for_inboxes(params);
    }
    if (kIsMixed && plan.meeting == Meeting::kAtomic) {
      add_to_cleared_tile(plan, schedule, epilogue, sums);
    } else if (plan.split > 1) {
      SplitSum<Store, kTokens>(memory, schedule, epilogue).finish(sums);
    } else {
      store_tile(memory, epilogue, reader.strip / 4, turn, sums);
    }
  });
}

/// The narrowest FP8 tile keeps to 80 registers, so that a block of Gated DeltaNet fits beside it.
constexpr bool spares_registers(Operands operands, int tile_tokens) {
  return is_fp8(operands) && tile_tokens == 16;
}

constexpr unsigned most_threads(Operands operands, int tile_tokens) {
  if (spares_registers(operands, tile_tokens)) return 3 * kWarpgroupSize;
  return gemm_threads(operands, tile_tokens, most_warpgroups(operands, tile_tokens), true);
}

template <typename T, int kTokens, typename Multiplier>
__global__ void __launch_bounds__(most_threads(Multiplier::kOperands, kTokens),
                                  spares_registers(Multiplier::kOperands, kTokens) ? 2 : 1)
    hopper_gemm(const __grid_constant__ GemmParams params) {
  constexpr Operands kOperands = Multiplier::kOperands;
  extern __shared__ __align__(kSwizzleAtomBytes) std::byte gemm_shared[];
  const GemmPlan& plan = params.plan;
  const int compute_warps = 4 * plan.groups() * plan.slices;
  const SharedAddress start = shared_address(gemm_shared);
  const GemmMemory memory = {params, start, start + plan.stages * params.stage_bytes};
  const TileClaims claims = {can_claim_tiles(kTokens) && plan.claims_tiles, memory.claims()};
  const int warp = uniform_warp_index();
  constexpr bool kCanGather = can_gather(kOperands, kTokens);
  const bool gathers = kCanGather && params.product.grouping.sources != nullptr;
  const int input_warps = gathers ? gathering_warps(kTokens) : 1;
  if (kOperands != Operands::kMixed && warp == compute_warps && elect_one()) {
    prefetch_tensor_map(params.weight);
  }
  if (static_cast<int>(threadIdx.x) < plan.stages) {
    init_barrier(memory.full(threadIdx.x), 1 + input_warps);
    init_barrier(memory.empty(threadIdx.x), compute_warps * plan.pair);
    if (threadIdx.x == 0 && claims.are_used) claims.clear();
    if (threadIdx.x == 0 && !claims.are_used) init_barrier(memory.inbox_full(), 1);
    publish_barriers();
  }
  __syncthreads();
  if (plan.pair > 1) sync_cluster_relaxed();
  if (params.inbox_offset > 0) arrive_at_cluster_barrier();
  // The product before this one may still be using the counter of claims.
  if (params.product.grouping.is_fresh || claims.are_used) wait_for_predecessor();
  const BlockSchedule schedule(params, claims);

  // A block must outlive its partner's arrivals at its barriers.
  const auto outlive_partner = [&] {
    if (plan.pair > 1 && plan.cluster_blocks() == plan.pair) sync_cluster_relaxed();
  };
  constexpr bool kIsMixed = kOperands == Operands::kMixed;
  constexpr bool kIsCrowded = most_warpgroups(kOperands, kTokens) == 4;
  if (warp < compute_warps) {
    if constexpr (has_loader_group(kOperands, kTokens)) grow_registers<kIsCrowded ? 104 : 232>();
    compute_tiles<T, kTokens, Multiplier>(schedule, memory, warp);
    outlive_partner();
  } else {
    if constexpr (has_loader_group(kOperands, kTokens)) shrink_registers<kIsCrowded ? 56 : 40>();
    if (warp == compute_warps) {
      if (elect_one()) load_weights<kOperands>(schedule, memory);
    } else if (warp <= compute_warps + input_warps) {
      if (gathers) {
        if constexpr (kCanGather)
          gather_inputs<kOperands, kTokens>(schedule, memory, warp - compute_warps - 1);
      } else if (elect_one()) {
        load_inputs<kOperands, kTokens>(schedule, memory);
      }
    } else if (kIsMixed && warp == compute_warps + 2 && plan.meeting == Meeting::kAtomic) {
      clear_tile(params, schedule);
    }
    __syncwarp();
    wait_for_inboxes(params);
    outlive_partner();
  }
}

/// The kernel for tiles of `tile_tokens`, if that is one of kTokens.
template <template <typename> class Multiplier, int... kTokens>
GemmKernel find_kernel(DType type, int tile_tokens) {
  GemmKernel kernel = nullptr;
  with_element(type, [&]<typename T>() {
    ((kernel = tile_tokens == kTokens ? hopper_gemm<T, kTokens, Multiplier<T>> : kernel), ...);
  });
  return kernel;
}

}  // namespace sailfin::cuda
