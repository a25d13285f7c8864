#pragma once

#include <cuda_runtime_api.h>

#include "backends/cuda/plans/gpu.h"
#include "backends/cuda/plans/tuning.h"

namespace sailfin::cuda {

/// Where a launcher sends its kernels.
struct Queue {
  cudaStream_t stream = nullptr;
  /// With only the multiprocessors of the context's budget.
  Gpu gpu;
  const Tuning* tuning = nullptr;
  /// As in Context.
  bool is_contended = false;
  bool has_early_successor = false;
};

struct Grid {
  unsigned blocks = 0;
  unsigned threads = 0;
  unsigned shared_bytes = 0;
  unsigned cluster_blocks = 1;
  /// Of `blocks` each, along y.
  unsigned layers = 1;
  /// Of `threads` each, along a block's y.
  unsigned teams = 1;
};

/// With dependent launch the kernel may start before its predecessor ends. So every kernel must
/// call wait_for_predecessor() before it writes anything or reads what any kernel wrote, and one of
/// its threads must do so even if there is no work: that keeps the chain of waits whole.
void launch_untyped(const Queue& queue, const void* kernel, const Grid& grid, const void* params);

/// Does what the first launch would, so that launching needs no LoadPermit.
void load_kernel(const void* kernel, const Grid& grid);

/// How many clusters of such a grid the GPU runs at once.
int count_resident_clusters(const void* kernel, const Grid& grid);

template <typename Params>
void launch(const Queue& queue, void (*kernel)(Params), const Grid& grid, const Params& params) {
  launch_untyped(queue, reinterpret_cast<const void*>(kernel), grid, &params);
}

}  // namespace sailfin::cuda
