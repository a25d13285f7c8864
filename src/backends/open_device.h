#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "ops/device.h"
#include "ops/numerics.h"
#include "ops/planner.h"

namespace sailfin {

/// Loads the CUDA module and opens a GPU. Throws Error with the reason.
std::unique_ptr<Device> open_cuda_device(const DevicePlace& place = {},
                                         const Numerics& numerics = {});

struct PlacedDevice {
  std::unique_ptr<Device> device;
  DevicePlace place;
};

/// A device for each rank, on the GPUs with these indices or else all on the CPU. `name` is "cpu",
/// "cuda", or "auto", which takes the CPU and logs why if the machine has no GPU or hides them.
/// If the user `chose_indices`, it does so only without a driver. An unusable GPU is an Error.
std::vector<PlacedDevice> open_devices(std::string_view name, std::span<const int> indices,
                                       bool chose_indices, const Numerics& numerics = {});

/// What planning needs of a rank's device, which may not be there.
struct PlannedDevice {
  std::shared_ptr<const Planner> planner;
  DevicePlace place;
  std::string description;
  MemoryStatus memory;
};

/// As they are now. The devices must outlive the result.
std::vector<PlannedDevice> plan_devices(std::span<const PlacedDevice> devices);

/// What open_devices() would give on idle Hopper GPUs with so much memory. It needs neither a
/// driver nor the CUDA module.
std::vector<PlannedDevice> plan_idle_gpus(std::size_t bytes, std::span<const int> indices,
                                          const Numerics& numerics);

}  // namespace sailfin
