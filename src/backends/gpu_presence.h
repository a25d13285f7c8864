#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>

// When no GPU opens: is there none, so that the CPU is what the user expects, or is one unusable?
namespace sailfin {

struct GpuSigns {
  enum class Driver : std::uint8_t {
    /// Or only the toolkit's stub, or a file that does not load.
    kMissing,
    kSeesNone,
    /// It sees a GPU, or fails before it can say.
    kOther,
  };

  Driver driver = Driver::kMissing;
  /// CUDA_VISIBLE_DEVICES, for which empty and unset differ.
  std::optional<std::string> visible_devices;
  /// A /dev/nvidiaN that no cgroup keeps from this process.
  bool has_device_file = false;
  /// An NVIDIA card on the PCI bus that neither NVIDIA's driver nor a virtual machine has.
  bool has_driverless_card = false;
};

/// It starts the driver, so a GPU must not be opened after it.
GpuSigns find_gpu_signs(const std::filesystem::path& root = "/");

struct GpuVerdict {
  bool is_present = false;
  /// Why there is none; or what is wrong with it, if the signs show that.
  std::string reason;
};

GpuVerdict judge_gpu(const GpuSigns& signs);

/// Throws Error if NVIDIA's driver library does not load.
void* load_cuda_driver();

}  // namespace sailfin
