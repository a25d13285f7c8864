#pragma once

#include <memory>
#include <string_view>

#include "ops/device.h"

namespace sailfin {

/// Loads the CUDA module and opens a GPU. Throws Error with the reason.
std::unique_ptr<Device> open_cuda_device(const DevicePlace& place = {});

/// `name` is "cpu", "cuda", or "auto", which falls back to the CPU and logs why.
std::unique_ptr<Device> open_device(std::string_view name);

}  // namespace sailfin
