#pragma once

// The collectives of Group that reach into their peers' own buffers. Each needs at least one row.

#include <cstdint>
#include <span>

#include "backends/cuda/collectives/link.h"
#include "ops/group.h"

namespace sailfin::cuda {

void launch_dispatch(const PeerLauncher& launcher, const DispatchArgs& args);
void launch_collect(const PeerLauncher& launcher, const CombineArgs& args);
void launch_join_columns(const PeerLauncher& launcher, const JoinColumnsArgs& args);
void launch_broadcast(const PeerLauncher& launcher, std::span<std::int32_t> values);

}  // namespace sailfin::cuda
