#pragma once

#include <memory>

#include "ops/device.h"

namespace sailfin {

std::unique_ptr<Device> create_cpu_device(const DevicePlace& place = {});

}  // namespace sailfin
