#pragma once

#include "backends/cuda/gemm/epilogue.cuh"
#include "backends/cuda/gemm/hopper_schedule.cuh"
#include "backends/cuda/ptx/dependent_launch.cuh"

namespace sailfin::cuda {

// Named barriers.
inline constexpr int kSplitBarrier = 1;
inline constexpr int kSliceBarrier = 2;
inline constexpr int kFirstGroupBarrier = 3;

/// For warps that have no sums: the two barriers of SplitSum count every thread of the cluster.
__device__ __forceinline__ void stand_by_split(const GemmPlan& plan) {
  if (plan.cluster_blocks() == plan.pair) return;
  sync_cluster_relaxed();
  sync_cluster_relaxed();
}

/// Waits for the other blocks of the split. That cannot deadlock: a team's blocks start one after
/// the other, and later kernels only once all have.
__device__ __forceinline__ void meet_split(const GemmParams& params,
                                           const BlockSchedule& schedule) {
  const std::int64_t first_block = blockIdx.x - schedule.split_index * params.plan.pair;
  meet(params.scratch.arrivals + first_block * kMeetingStride, schedule.split_index,
       params.plan.split);
}

/// Run by one warp of each block of an atomic split, while the others multiply.
__device__ __forceinline__ void clear_tile(const GemmParams& params,
                                           const BlockSchedule& schedule) {
  const GemmPlan& plan = params.plan;
  const GemmOutput& output = params.product.output;
  const TileCorner corner = schedule.corner(schedule.first_tile);
  const int lane = threadIdx.x % kWarpSize;
  const int column = corner.row + lane * kVectorSize;
  const int end_token = min(corner.token + plan.tile_tokens, output.tokens);
  wait_for_predecessor();
  if (column < min(corner.row + plan.tile_rows, output.rows)) {
    for (int token = corner.token + schedule.split_index; token < end_token; token += plan.split) {
      static_cast<uint4*>(output.data)[(token * output.width + column) / kVectorSize] = {};
    }
  }
  __syncwarp();
  if (lane == 0) meet_split(params, schedule);
  __syncwarp();
  arrive_named(kSplitBarrier, plan.groups() * kWarpgroupSize + kWarpSize);
}

template <typename T, int kSums>
__device__ __forceinline__ void add_to_cleared_tile(const GemmPlan& plan,
                                                    const BlockSchedule& schedule,
                                                    const Epilogue<T>& epilogue,
                                                    const float (&sums)[kSums]) {
  sync_named(kSplitBarrier, plan.groups() * kWarpgroupSize + kWarpSize);
#pragma unroll
  for (int i = 0; i < kSums; i += 4) epilogue.add_octet(i / 4, &sums[i], schedule.split_index == 0);
}

/// Adds up a tile whose columns were split, in a fixed order. Block s of the split stores octets s,
/// s + split, and so on. Their parts arrive in its ring, each thread's at a place of its own.
template <typename T, int kTokens>
class SplitSum {
 public:
  using Sums = float[kTokens / 2];

  __device__ SplitSum(const GemmParams& params, const BlockSchedule& schedule,
                      const Epilogue<T>& epilogue, SharedAddress ring)
      : params_(params),
        plan_(params.plan),
        schedule_(schedule),
        epilogue_(epilogue),
        inbox_(ring + threadIdx.x * sizeof(float4)) {}

  __device__ __forceinline__ void finish(const Sums& sums) const {
    if (plan_.meeting == Meeting::kInMemory) {
      exchange_through_memory(sums);
    } else {
      exchange_in_cluster(sums);
    }
    for_own_octets([&](int octet, int offset) {
      float total[4] = {};
      for (int source = 0; source < plan_.split; ++source) {
        add_to(total, received(offset + source * plan_.octet_bytes()));
      }
      epilogue_.store_octet(octet, total);
    });
  }

 private:
  __device__ __forceinline__ void exchange_in_cluster(const Sums& sums) const {
    sync_cluster_relaxed();
    deal(sums, [&](int owner, int offset, const float* four) {
      store_in_cluster(in_block(inbox_ + offset, schedule_.rank_of(owner, schedule_.pair_index)),
                       four);
    });
    sync_cluster();
  }

  __device__ __forceinline__ void exchange_through_memory(const Sums& sums) const {
    const int own = schedule_.split_index;
    const std::int64_t first_block = blockIdx.x - own * plan_.pair;
    const auto mailbox = [&](std::int64_t owner) {
      return params_.scratch.mail + (first_block + owner * plan_.pair) * plan_.inbox_bytes() +
             threadIdx.x * sizeof(float4);
    };
    sync_warpgroups();
    deal(sums, [&](int owner, int offset, const float* four) {
      const float4 part = {four[0], four[1], four[2], four[3]};
      if (owner == own) {
        received(offset) = part;
      } else {
        __stcg(reinterpret_cast<float4*>(mailbox(owner) + offset), part);
      }
    });
    sync_warpgroups();
    if (threadIdx.x == 0) meet_split(params_, schedule_);
    sync_warpgroups();
    for_own_octets([&](int, int offset) {
      for (int source = 0; source < plan_.split; ++source, offset += plan_.octet_bytes()) {
        if (source != own) copy_async(inbox_ + offset, mailbox(own) + offset, true);
      }
    });
    commit_copies();
    wait_for_copies<0>();
  }

  /// Calls send(owner, offset in its inbox, four sums) for each octet.
  template <typename Send>
  __device__ __forceinline__ void deal(const Sums& sums, const Send& send) const {
    int owner = 0;
    int offset = schedule_.split_index * plan_.octet_bytes();
#pragma unroll
    for (int octet = 0; octet < kTokens / 8; ++octet) {
      if (epilogue_.has_octet(octet)) send(owner, offset, &sums[4 * octet]);
      if (++owner == plan_.split) {
        owner = 0;
        offset += plan_.split * plan_.octet_bytes();
      }
    }
  }

  /// Calls visit(octet, offset of its first part).
  template <typename Visit>
  __device__ __forceinline__ void for_own_octets(const Visit& visit) const {
    for (int octet = schedule_.split_index; octet < kTokens / 8 && epilogue_.has_octet(octet);
         octet += plan_.split) {
      visit(octet, (octet - schedule_.split_index) * plan_.octet_bytes());
    }
  }

  __device__ float4& received(int offset) const {
    return *static_cast<float4*>(__cvta_shared_to_generic(inbox_ + offset));
  }
  __device__ void sync_warpgroups() const {
    sync_named(kSplitBarrier, plan_.groups() * kWarpgroupSize);
  }

  const GemmParams& params_;
  const GemmPlan& plan_;
  const BlockSchedule& schedule_;
  const Epilogue<T>& epilogue_;
  SharedAddress inbox_;
};

}  // namespace sailfin::cuda
