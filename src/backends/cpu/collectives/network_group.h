#pragma once

#include <memory>

#include "backends/cpu/collectives/cpu_group.h"
#include "backends/cpu/collectives/link.h"

namespace sailfin::cpu {

/// For ranks on several nodes. The link only moves rows: they are added up here, in the order of
/// the ranks, so a sum has the bits that it would have within one node. Nothing is compressed.
std::unique_ptr<Group> create_network_group(const Membership& membership,
                                            std::shared_ptr<Link> link);

}  // namespace sailfin::cpu
