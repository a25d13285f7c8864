#include "backends/open_device.h"

#include <algorithm>
#include <filesystem>

#include "backends/cpu/cpu_device.h"
#include "backends/cuda/plans/cuda_planner.h"
#include "backends/gpu_presence.h"
#include "core/error.h"
#include "core/log.h"
#include "core/module.h"

namespace sailfin {
namespace {

constexpr const char* kCudaModule = "libsailfin_cuda.so";
constexpr const char* kCudaEntryPoint = "sailfin_create_cuda_device";

DevicePlace place_among(std::span<const int> indices, int index) {
  return {index, static_cast<int>(std::ranges::count(indices, index))};
}

std::vector<PlacedDevice> open_cpu_devices(std::size_t count) {
  std::vector<PlacedDevice> devices(count);
  for (auto& [device, place] : devices) {
    place.sharers = static_cast<int>(count);
    device = create_cpu_device(place);
  }
  return devices;
}

}  // namespace

std::unique_ptr<Device> open_cuda_device(const DevicePlace& place, const Numerics& numerics) {
  // Asked first, because loading the module maps half a gigabyte of cuBLASLt.
  load_cuda_driver();
  const std::filesystem::path path = module_path(kCudaModule);
  if (!std::filesystem::exists(path)) {
    fail(
        "this build has no CUDA back end ({} is missing); run `make build CUDA=ON`, or pip with "
        "SAILFIN_CUDA=ON",
        path.string());
  }
  void* entry = load_entry_point(path, kCudaEntryPoint, "the CUDA back end");
  const auto create = reinterpret_cast<Device* (*)(const DevicePlace*, const Numerics*)>(entry);
  return std::unique_ptr<Device>(create(&place, &numerics));
}

std::vector<PlacedDevice> open_devices(std::string_view name, std::span<const int> indices,
                                       bool chose_indices, const Numerics& numerics) {
  if (name == "cpu") return open_cpu_devices(indices.size());
  if (name != "auto" && name != "cuda") fail("--device is '{}'; use auto, cuda or cpu", name);
  std::vector<PlacedDevice> devices(indices.size());
  std::vector<PlacedDevice*> order;
  for (std::size_t rank = 0; rank < indices.size(); ++rank) {
    devices[rank].place = place_among(indices, indices[rank]);
    order.push_back(&devices[rank]);
  }
  // A shared GPU needs a setting that CUDA reads only at its start.
  std::ranges::stable_partition(order, [](const auto* each) { return each->place.sharers > 1; });
  try {
    for (PlacedDevice* each : order) each->device = open_cuda_device(each->place, numerics);
    return devices;
  } catch (const Error& error) {
    if (order.front()->device) {
      fail(
          "{}. This node has {} ranks: lower --tensor-parallel-size or --data-parallel-size, or "
          "place them with --devices. Use --device cpu to run without a GPU",
          error.what(), indices.size());
    }
    const GpuSigns signs = find_gpu_signs();
    const GpuVerdict gpu = judge_gpu(signs);
    const std::string reason = gpu.reason.empty() ? error.what() : gpu.reason;
    if (gpu.is_present) {
      fail("there is a GPU, but it cannot be used: {}. Use --device cpu to run without", reason);
    }
    if (name == "cuda" || (chose_indices && signs.driver != GpuSigns::Driver::kMissing)) {
      fail("{} needs a GPU, but {}. Use --device cpu to run without",
           name == "cuda" ? "--device cuda" : "--devices", reason);
    }
    log_info("Using the CPU, because {}", reason);
    return open_cpu_devices(indices.size());
  }
}

std::vector<PlannedDevice> plan_devices(std::span<const PlacedDevice> devices) {
  std::vector<PlannedDevice> planned;
  for (const auto& [device, place] : devices) {
    device->attach_thread();
    const std::shared_ptr<const Planner> unowned(std::shared_ptr<void>(), &device->planner());
    planned.push_back({unowned, place, device->description(), device->memory()});
  }
  return planned;
}

std::vector<PlannedDevice> plan_idle_gpus(std::size_t bytes, std::span<const int> indices,
                                          const Numerics& numerics) {
  // What a process's CUDA context takes before any allocation.
  constexpr std::size_t kContextBytes = std::size_t{600} << 20;
  std::vector<PlannedDevice> planned;
  for (const int index : indices) {
    const DevicePlace place = place_among(indices, index);
    planned.push_back({std::make_shared<cuda::CudaPlanner>(cuda::kH200, place, numerics),
                       place,
                       "an idle GPU",
                       {bytes, bytes - std::min(bytes, kContextBytes)}});
  }
  return planned;
}

}  // namespace sailfin
