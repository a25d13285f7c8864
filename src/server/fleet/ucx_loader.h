#pragma once

#include <memory>
#include <string>

#include "server/fleet/ucx_link.h"

namespace sailfin {

/// Loads the UCX module, for the network interface that has this numeric address and no other.
/// It sets variables, so call it before any other thread starts. Throws Error.
std::shared_ptr<const UcxContext> open_ucx(const std::string& address);

}  // namespace sailfin
