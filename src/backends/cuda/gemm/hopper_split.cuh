#pragma once

#include "backends/cuda/gemm/epilogue.cuh"
#include "backends/cuda/gemm/hopper_ring.cuh"

namespace sailfin::cuda {

// Named barriers.
inline constexpr int kSplitBarrier = 1;
inline constexpr int kSliceBarrier = 2;
inline constexpr int kFirstGroupBarrier = 3;

/// Waits until the inboxes of a cluster are free. All its threads must call it, those without sums
/// too. Blocks whose inbox is not their ring arrived when they started.
__device__ __forceinline__ void wait_for_inboxes(const GemmParams& params) {
  if (!params.plan.splits_in_cluster()) return;
  if (params.inbox_offset == 0) arrive_at_cluster_barrier();
  wait_at_cluster_barrier();
}

/// Waits for the other blocks of the split. That cannot deadlock: a team's blocks start one after
/// the other, and later kernels only once all have.
__device__ __forceinline__ void meet_split(const GemmParams& params,
                                           const BlockSchedule& schedule) {
  meet(params.scratch.arrivals + schedule.first_of_split() * kMeetingStride, schedule.split_index,
       params.plan.split);
}

/// Run by one warp of each block of an atomic split, while the others multiply.
__device__ __forceinline__ void clear_tile(const GemmParams& params,
                                           const BlockSchedule& schedule) {
  const GemmPlan& plan = params.plan;
  const GemmOutput& output = params.product.output;
  const TileCorner corner = schedule.corner(blockIdx.y);
  const int lane = threadIdx.x % kWarpSize;
  const int column = corner.row + lane * kVectorSize;
  wait_for_predecessor();
  if (column < min(corner.row + plan.tile_rows, output.rows)) {
    for (int token = corner.token + schedule.split_index; token < corner.end_token;
         token += plan.split) {
      static_cast<uint4*>(output.data)[(token * output.width + column) / kVectorSize] = {};
    }
  }
  __syncwarp();
  if (lane == 0) meet_split(params, schedule);
  __syncwarp();
  arrive_named(kSplitBarrier, plan.groups() * kWarpgroupSize + kWarpSize);
}

template <typename Epilogue, int kSums>
__device__ __forceinline__ void add_to_cleared_tile(const GemmPlan& plan,
                                                    const BlockSchedule& schedule,
                                                    const Epilogue& epilogue,
                                                    const float (&sums)[kSums]) {
  sync_named(kSplitBarrier, plan.groups() * kWarpgroupSize + kWarpSize);
#pragma unroll
  for (int i = 0; i < kSums; i += 4) epilogue.add_octet(i / 4, &sums[i], schedule.split_index == 0);
}

/// Adds up a tile whose columns were split, in a fixed order. Block s of the split stores octets s,
/// s + split, and so on. Their parts arrive in its inbox, each thread's at a place of its own.
template <typename Epilogue, int kTokens>
class SplitSum {
 public:
  using Sums = float[kTokens / 2];

  __device__ SplitSum(const GemmMemory& memory, const BlockSchedule& schedule,
                      const Epilogue& epilogue)
      : params_(memory.params),
        plan_(params_.plan),
        schedule_(schedule),
        epilogue_(epilogue),
        inbox_(memory.ring + params_.inbox_offset + threadIdx.x * sizeof(float4)),
        inbox_full_(memory.inbox_full()) {}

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
    wait_for_inboxes(params_);
    deal(sums, [&](int owner, int offset, const float* four) {
      const int rank = schedule_.rank_of(owner, schedule_.pair_index);
      send_in_cluster(in_block(inbox_ + offset, rank), four, in_block(inbox_full_, rank));
    });
    int bytes = 0;
    for_own_octets([&](int, int) { bytes += plan_.split * plan_.octet_bytes(); });
    if (threadIdx.x == 0) arrive_and_expect(inbox_full_, bytes);
    wait_for_phase(inbox_full_, 0);
  }

  __device__ __forceinline__ void exchange_through_memory(const Sums& sums) const {
    const int own = schedule_.split_index;
    const auto mailbox = [&](std::int64_t owner) {
      return params_.scratch.mail +
             (schedule_.first_of_split() + owner * plan_.pair) * plan_.inbox_bytes() +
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
  const Epilogue& epilogue_;
  SharedAddress inbox_;
  SharedAddress inbox_full_;
};

}  // namespace sailfin::cuda
