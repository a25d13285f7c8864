#include "backends/open_device.h"

#include <dlfcn.h>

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

}  // namespace

std::unique_ptr<Device> open_cuda_device(const DevicePlace& place) {
  // Asked first, because loading the module maps half a gigabyte of cuBLASLt.
  if (dlopen(kCudaDriver, RTLD_LAZY) == nullptr) fail("no NVIDIA driver is installed");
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

std::unique_ptr<Device> open_device(std::string_view name) {
  if (name == "cpu") return create_cpu_device();
  if (name != "auto" && name != "cuda") fail("--device is '{}'; use auto, cuda or cpu", name);
  try {
    return open_cuda_device();
  } catch (const Error& error) {
    if (name == "cuda") fail("--device cuda: {}. Use --device cpu to run without", error.what());
    log_info("Using the CPU, because {}", error.what());
    return create_cpu_device();
  }
}

}  // namespace sailfin
