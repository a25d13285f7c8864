#pragma once

#include <memory>

#include "backends/cuda/plans/gpu.h"
#include "backends/cuda/plans/tuning.h"
#include "ops/ops.h"

namespace sailfin::cuda {

/// For the calling thread's GPU.
std::unique_ptr<Ops> create_cuda_ops(const Gpu& gpu, const Tuning& tuning);

}  // namespace sailfin::cuda
