#pragma once

#include <memory>
#include <span>
#include <vector>

#include "backends/cuda/collectives/cuda_group.h"
#include "ops/mesh.h"

namespace sailfin::cuda {

/// Device::connect
std::vector<std::unique_ptr<Mesh>> connect_ranks(std::span<const Seat> seats,
                                                 const MeshOptions& options, const Tuning& tuning);

}  // namespace sailfin::cuda
