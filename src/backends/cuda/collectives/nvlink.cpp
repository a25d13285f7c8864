#include "backends/cuda/collectives/nvlink.h"

#include <dlfcn.h>

#include <vector>

namespace sailfin::cuda {
namespace {

/// The few calls of NVML that are used. Each gives zero for a success.
struct Nvml {
  using Gpu = struct Opaque*;
  /// NVML_P2P_CAPS_INDEX_NVLINK
  static constexpr int kNvlink = 2;

  template <typename Function>
  Function* find(const char* name) const {
    return library != nullptr ? reinterpret_cast<Function*>(dlsym(library, name)) : nullptr;
  }

  void* library = dlopen("libnvidia-ml.so.1", RTLD_NOW);
  int (*start)() = find<int()>("nvmlInit_v2");
  int (*find_gpu)(const char*,
                  Gpu*) = find<int(const char*, Gpu*)>("nvmlDeviceGetHandleByPciBusId_v2");
  int (*find_status)(Gpu, Gpu, int,
                     int*) = find<int(Gpu, Gpu, int, int*)>("nvmlDeviceGetP2PStatus");
  bool has_started =
      start != nullptr && find_gpu != nullptr && find_status != nullptr && start() == 0;
};

}  // namespace

bool are_joined_by_nvlink(std::span<const std::string> addresses) {
  static const Nvml nvml;
  if (!nvml.has_started) return false;
  std::vector<Nvml::Gpu> gpus;
  for (const std::string& address : addresses) {
    Nvml::Gpu gpu = nullptr;
    if (nvml.find_gpu(address.c_str(), &gpu) != 0) return false;
    for (Nvml::Gpu other : gpus) {
      int status = -1;
      if (nvml.find_status(gpu, other, Nvml::kNvlink, &status) != 0 || status != 0) return false;
    }
    gpus.push_back(gpu);
  }
  return true;
}

}  // namespace sailfin::cuda
