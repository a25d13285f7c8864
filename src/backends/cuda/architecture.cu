#include "backends/cuda/architecture.h"
#include "backends/cuda/check.h"
#include "backends/cuda/load_gate.h"
#include "sailfin/error.h"

namespace sailfin::cuda {
namespace {

__global__ void probe() {}

}  // namespace

int running_architecture() {
  const LoadPermit permit;
  cudaFuncAttributes attributes = {};
  const cudaError_t status = cudaFuncGetAttributes(&attributes, probe);
  if (status == cudaErrorNoKernelImageForDevice || status == cudaErrorInvalidDeviceFunction) {
    throw Error("this build has no kernels for the GPU; build with -DSAILFIN_HOPPER_ONLY=OFF");
  }
  check(status, "loading a kernel");
  return attributes.ptxVersion;
}

}  // namespace sailfin::cuda
