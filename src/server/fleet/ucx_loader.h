#pragma once

#include <memory>
#include <string>

#include "server/fleet/ucx_link.h"

namespace sailfin {

/// Loads the UCX module, for the network interface that has this numeric address and no other.
/// It sets variables, so call it before any other thread starts. Throws Error.
///
/// UCX's TCP ports take no secret, and can write to any memory of the process. So unless
/// `may_use_tcp`, it takes only RDMA, and gives null if the interface has none.
std::shared_ptr<const UcxContext> open_ucx(const std::string& address, bool may_use_tcp);

}  // namespace sailfin
