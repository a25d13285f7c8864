#include "backends/open_device.h"

#include <dlfcn.h>

#include <algorithm>
#include <filesystem>

#include "backends/cpu/cpu_device.h"
#include "core/error.h"
#include "core/log.h"

namespace sailfin {
namespace {

constexpr const char* kCudaModule = "libsailfin_cuda.so";
constexpr const char* kCudaEntryPoint = "sailfin_create_cuda_device";
constexpr const char* kCudaDriver = "libcuda.so.1";

std::filesystem::path cuda_module_path() {
  return std::filesystem::read_symlink("/proc/self/exe").parent_path().parent_path() / "lib" /
         kCudaModule;
}

bool has_cuda_driver() { return dlopen(kCudaDriver, RTLD_LAZY) != nullptr; }

std::vector<PlacedDevice> open_cpu_devices(std::size_t count) {
  std::vector<PlacedDevice> devices(count);
  for (auto& [device, place] : devices) {
    place.sharers = static_cast<int>(count);
    device = create_cpu_device(place);
  }
  return devices;
}

}  // namespace

std::unique_ptr<Device> open_cuda_device(const DevicePlace& place) {
  // Asked first, because loading the module maps half a gigabyte of cuBLASLt.
  if (!has_cuda_driver()) fail("no NVIDIA driver is installed");
  const std::filesystem::path path = cuda_module_path();
  if (!std::filesystem::exists(path)) {
    fail("this build has no CUDA back end ({} is missing); run `make build` with a CUDA toolkit",
         path.string());
  }
  // Never closed: buffers and exceptions hold code of the module.
  void* library = dlopen(path.c_str(), RTLD_NOW);
  void* entry = library != nullptr ? dlsym(library, kCudaEntryPoint) : nullptr;
  if (entry == nullptr) fail("the CUDA back end did not load: {}", dlerror());
  return std::unique_ptr<Device>(reinterpret_cast<Device* (*)(const DevicePlace*)>(entry)(&place));
}

std::vector<PlacedDevice> open_devices(std::string_view name, std::span<const int> indices,
                                       bool chose_indices) {
  if (name == "cpu") return open_cpu_devices(indices.size());
  if (name != "auto" && name != "cuda") fail("--device is '{}'; use auto, cuda or cpu", name);
  std::vector<PlacedDevice> devices;
  try {
    for (const int index : indices) {
      const DevicePlace place = {index, static_cast<int>(std::ranges::count(indices, index))};
      devices.push_back({open_cuda_device(place), place});
    }
    return devices;
  } catch (const Error& error) {
    if (!devices.empty()) {
      fail(
          "{}. This host has {} ranks: lower --tensor-parallel-size or --data-parallel-size, or "
          "place them with --devices",
          error.what(), indices.size());
    }
    if (name == "cuda" || (chose_indices && has_cuda_driver())) {
      fail("--device cuda: {}. Use --device cpu to run without", error.what());
    }
    log_info("Using the CPU, because {}", error.what());
    return open_cpu_devices(indices.size());
  }
}

}  // namespace sailfin
