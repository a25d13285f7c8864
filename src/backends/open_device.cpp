#include "backends/open_device.h"

#include <dlfcn.h>

#include <algorithm>
#include <filesystem>

#include "backends/cpu/cpu_device.h"
#include "core/error.h"
#include "core/log.h"
#include "core/module.h"

namespace sailfin {
namespace {

constexpr const char* kCudaModule = "libsailfin_cuda.so";
constexpr const char* kCudaEntryPoint = "sailfin_create_cuda_device";
constexpr const char* kCudaDriver = "libcuda.so.1";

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

std::unique_ptr<Device> open_cuda_device(const DevicePlace& place, bool is_deterministic) {
  // Asked first, because loading the module maps half a gigabyte of cuBLASLt.
  if (!has_cuda_driver()) fail("no NVIDIA driver is installed");
  const std::filesystem::path path = module_path(kCudaModule);
  if (!std::filesystem::exists(path)) {
    fail(
        "this build has no CUDA back end ({} is missing); run `make build CUDA=ON`, or pip with "
        "SAILFIN_CUDA=ON",
        path.string());
  }
  void* entry = load_entry_point(path, kCudaEntryPoint, "the CUDA back end");
  const auto create = reinterpret_cast<Device* (*)(const DevicePlace*, bool)>(entry);
  return std::unique_ptr<Device>(create(&place, is_deterministic));
}

std::vector<PlacedDevice> open_devices(std::string_view name, std::span<const int> indices,
                                       bool chose_indices, bool is_deterministic) {
  if (name == "cpu") return open_cpu_devices(indices.size());
  if (name != "auto" && name != "cuda") fail("--device is '{}'; use auto, cuda or cpu", name);
  std::vector<PlacedDevice> devices(indices.size());
  std::vector<PlacedDevice*> order;
  for (std::size_t rank = 0; rank < indices.size(); ++rank) {
    devices[rank].place = {indices[rank],
                           static_cast<int>(std::ranges::count(indices, indices[rank]))};
    order.push_back(&devices[rank]);
  }
  // A shared GPU needs a setting that CUDA reads only at its start.
  std::ranges::stable_partition(order, [](const auto* each) { return each->place.sharers > 1; });
  try {
    for (PlacedDevice* each : order) each->device = open_cuda_device(each->place, is_deterministic);
    return devices;
  } catch (const Error& error) {
    if (order.front()->device) {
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
