#pragma once

#include <span>
#include <string>

namespace sailfin::cuda {

/// Whether each two of the GPUs at these PCI addresses are joined by NVLink, directly or through a
/// switch. False if NVML, which comes with the driver, cannot say.
bool are_joined_by_nvlink(std::span<const std::string> addresses);

}  // namespace sailfin::cuda
