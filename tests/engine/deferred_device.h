#pragma once

#include <atomic>
#include <functional>
#include <memory>

#include "ops/ops.h"

namespace sailfin {

/// Lets a test watch and disturb a deferred device. It must outlive the device.
struct DeviceProbe {
  /// Called on the step thread just before sampling runs. It may throw or spoil the logits.
  std::function<void(const SampleArgs&)> before_sample;
  /// The same before each mixture of experts, unless it is empty.
  std::function<void(const MoeArgs&)> before_moe;
  /// The same just after each lookup, whose drafts it may replace.
  std::function<void(const LookUpArgs&)> after_look_up;
  // These run on the host tier's threads, and may block or throw. A copy's target holds NaN then.
  std::function<void()> before_pin;
  std::function<void()> during_save;
  std::function<void()> during_load;

  std::atomic<int> steps = 0;
  std::atomic<int> most_steps_in_flight = 0;
  std::atomic<int> replays = 0;
  /// Those that were queued before the host had waited for the step before.
  std::atomic<int> replays_ahead = 0;
  /// Those that were queued outside a graph.
  std::atomic<int> eager_ops = 0;
  std::atomic<int> gathers = 0;
  std::atomic<int> pinned_copies = 0;
  std::atomic<int> pageable_copies = 0;
  std::atomic<int> allocations = 0;
};

/// The CPU back end, made as awkward as the Device contract lets a GPU be. Work runs only once the
/// host waits for it, a graph keeps the arguments that it was captured with, new memory holds NaN,
/// and the host sees garbage in a step's results until it has waited.
std::unique_ptr<Device> create_deferred_device(DeviceProbe& probe);

}  // namespace sailfin
