#pragma once

#include <cstddef>
#include <memory>

#include "ops/device.h"

namespace sailfin {

/// Stands for an idle GPU of that size while memory is planned, on a machine that may have neither
/// a driver nor the CUDA back end. Its sizes are estimates, and any work on it throws Error.
std::unique_ptr<Device> create_absent_gpu(std::size_t bytes);

}  // namespace sailfin
