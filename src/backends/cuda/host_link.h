#pragma once

#include <memory>

#include "backends/cuda/plans/tuning.h"
#include "ops/host_link.h"

namespace sailfin::cuda {

/// For the calling thread's GPU. Only the copy engines work: the steps' kernels are persistent, and
/// would take twice as long if a kernel that copies held one of their multiprocessors.
std::unique_ptr<HostLink> create_host_link(const Tuning& tuning);

}  // namespace sailfin::cuda
