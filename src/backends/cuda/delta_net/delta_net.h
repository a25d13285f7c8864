#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "backends/cuda/plans/state_plan.h"
#include "backends/cuda/queue.h"
#include "ops/delta_net.h"

namespace sailfin::cuda {

/// The step has at most `most_spans`. Throws Error for arguments that the kernels cannot take.
void launch_delta_net(const Queue& queue, const DeltaNetArgs& args, int most_spans,
                      std::span<std::byte> scratch);

/// Divides by a multiplication. The dividend times the divisor must be below 2^31.
class Divisor {
 public:
  explicit Divisor(std::uint32_t divisor) : factor_(ceil_div(1U << 31, divisor)) {}

  SAILFIN_HOST_DEVICE int into(std::uint32_t dividend) const {
    const std::uint32_t doubled = 2 * dividend;
    return static_cast<int>(std::uint64_t{doubled} * factor_ >> 32);
  }

 private:
  std::uint32_t factor_;
};

struct DeltaParams {
  explicit DeltaParams(const DeltaNetArgs& given)
      : args(given),
        layout(args.shape, args.qkvz.type),
        group(args.shape.value_heads / args.shape.key_heads),
        by_group(group),
        by_planes(args.states.planes) {}

  DeltaNetArgs args;
  DeltaNetLayout layout;
  /// The value heads of a key head.
  int group;
  Divisor by_group;
  Divisor by_planes;
  // The arrays of ChunkScratch.
  std::byte* keys = nullptr;
  std::byte* mixes = nullptr;
  std::byte* decays = nullptr;
};

// Its kernels, in their order. The last is one of the two scans.
void launch_recurrence(const Queue& queue, const DeltaParams& params, int most_spans);
void launch_chunk_preparation(const Queue& queue, const DeltaParams& params, int most_spans);
void launch_hopper_scan(const Queue& queue, const DeltaParams& params);
void launch_portable_scan(const Queue& queue, const DeltaParams& params);

}  // namespace sailfin::cuda
