#pragma once

#include <memory>

#include "backends/cpu/collectives/cpu_group.h"
#include "backends/cpu/collectives/meeting.h"
#include "ops/mesh.h"

namespace sailfin::cpu {

/// For ranks that are threads of this process. Each reads the others' memory, and writes its own.
std::unique_ptr<Group> create_shared_group(const Membership& membership,
                                           std::shared_ptr<Meeting> meeting,
                                           const MeshOptions& options);

}  // namespace sailfin::cpu
