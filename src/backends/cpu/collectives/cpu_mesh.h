#pragma once

#include <memory>
#include <vector>

#include "backends/cpu/kernels.h"
#include "ops/mesh.h"

namespace sailfin::cpu {

/// Device::connect. A group within this node shares memory, and any other goes through Gloo.
std::vector<std::unique_ptr<Mesh>> connect_ranks(const Kernels& kernels, int local_ranks,
                                                 const MeshOptions& options);

}  // namespace sailfin::cpu
