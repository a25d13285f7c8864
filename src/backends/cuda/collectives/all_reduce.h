#pragma once

#include "backends/cuda/collectives/link.h"
#include "ops/add_norm.h"
#include "ops/compression.h"

namespace sailfin::cuda {

/// Group::add_norm for at least one row, and no more than the staging takes. The codec is used
/// whatever the size.
void launch_all_reduce(const PeerLauncher& launcher, const Staging& staging,
                       const AddNormArgs& args, const Compression& compression);

}  // namespace sailfin::cuda
