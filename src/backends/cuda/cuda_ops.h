#pragma once

#include <memory>

#include "backends/cuda/plans/cuda_planner.h"
#include "ops/ops.h"

namespace sailfin::cuda {

/// For the calling thread's GPU. The planner must outlive them.
std::unique_ptr<Ops> create_cuda_ops(const CudaPlanner& planner);

}  // namespace sailfin::cuda
