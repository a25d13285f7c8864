#include "backends/cuda/queue.h"

#include <array>
#include <map>
#include <mutex>
#include <utility>

#include "backends/cuda/check.h"
#include "backends/cuda/load_gate.h"
#include "core/error.h"

namespace sailfin::cuda {
namespace {

/// The shared memory that each loaded kernel may have, by GPU. A kernel's attributes belong to the
/// process, so all threads share one record of them.
std::map<std::pair<int, const void*>, unsigned> allowed_bytes;
std::mutex allowed_mutex;

}  // namespace

void load_kernel(const void* kernel, const Grid& grid) {
  int device = 0;
  check(cudaGetDevice(&device), "asking for the current GPU");
  {
    const std::lock_guard lock(allowed_mutex);
    const auto entry = allowed_bytes.find({device, kernel});
    if (entry != allowed_bytes.end() && grid.shared_bytes <= entry->second) return;
  }
  const LoadPermit permit;
  const std::lock_guard lock(allowed_mutex);
  const auto [entry, is_new] = allowed_bytes.try_emplace({device, kernel}, 0);
  if (is_new) {
    // Kernels that want different divisions of L1 and shared memory cannot overlap on one
    // multiprocessor.
    check(cudaFuncSetAttribute(kernel, cudaFuncAttributePreferredSharedMemoryCarveout,
                               cudaSharedmemCarveoutMaxShared),
          "loading a kernel");
  }
  if (grid.shared_bytes <= entry->second) return;
  check(
      cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, grid.shared_bytes),
      "reserving shared memory");
  entry->second = grid.shared_bytes;
}

int count_resident_clusters(const void* kernel, const Grid& grid) {
  load_kernel(kernel, grid);
  cudaLaunchAttribute cluster = {.id = cudaLaunchAttributeClusterDimension};
  cluster.val.clusterDim = {grid.cluster_blocks, 1, 1};
  const cudaLaunchConfig_t config = {.gridDim = grid.blocks,
                                     .blockDim = grid.threads,
                                     .dynamicSmemBytes = grid.shared_bytes,
                                     .attrs = &cluster,
                                     .numAttrs = 1};
  int count = 0;
  check(cudaOccupancyMaxActiveClusters(&count, kernel, &config), "measuring the GPU's clusters");
  return count;
}

void launch_untyped(const Queue& queue, const void* kernel, const Grid& grid, const void* params) {
  if (grid.blocks == 0) return;
  if (std::cmp_greater(grid.shared_bytes, queue.gpu.shared_bytes)) {
    fail("a kernel for this model needs {} KiB of shared memory, and the GPU has {}",
         grid.shared_bytes / 1024, queue.gpu.shared_bytes / 1024);
  }
  load_kernel(kernel, grid);
  std::array<cudaLaunchAttribute, 2> attributes = {};
  unsigned count = 0;
  if (queue.gpu.has.dependent_launch) {
    attributes[count].id = cudaLaunchAttributeProgrammaticStreamSerialization;
    attributes[count++].val.programmaticStreamSerializationAllowed = 1;
  }
  if (grid.cluster_blocks > 1) {
    attributes[count].id = cudaLaunchAttributeClusterDimension;
    attributes[count++].val.clusterDim = {grid.cluster_blocks, 1, 1};
  }
  const cudaLaunchConfig_t config = {.gridDim = dim3(grid.blocks, grid.layers),
                                     .blockDim = dim3(grid.threads, grid.teams),
                                     .dynamicSmemBytes = grid.shared_bytes,
                                     .stream = queue.stream,
                                     .attrs = attributes.data(),
                                     .numAttrs = count};
  void* argument = const_cast<void*>(params);
  check(cudaLaunchKernelExC(&config, kernel, &argument), "launching a kernel");
}

}  // namespace sailfin::cuda
