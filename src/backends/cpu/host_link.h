#pragma once

#include <memory>

#include "ops/host_link.h"

namespace sailfin::cpu {

/// Copies to and from a second pool of the same memory.
std::unique_ptr<HostLink> create_host_link();

}  // namespace sailfin::cpu
