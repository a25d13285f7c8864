#include "backends/gpu_presence.h"

#include <dlfcn.h>
#include <unistd.h>

#include <algorithm>
#include <cctype>
#include <cerrno>
#include <cstdlib>
#include <fstream>
#include <string_view>

#include "core/error.h"

namespace sailfin {
namespace {

namespace fs = std::filesystem;
using Driver = GpuSigns::Driver;

Driver ask_driver() try {
  // Values of CUresult.
  constexpr int kStubLibrary = 34;
  constexpr int kNoDevice = 100;
  void* library = load_cuda_driver();
  const auto start = reinterpret_cast<int (*)(unsigned)>(dlsym(library, "cuInit"));
  const auto count_gpus = reinterpret_cast<int (*)(int*)>(dlsym(library, "cuDeviceGetCount"));
  if (start == nullptr) return Driver::kOther;
  const int status = start(0);
  if (status == kStubLibrary) return Driver::kMissing;
  int count = -1;
  if (status == 0 && count_gpus != nullptr) count_gpus(&count);
  return status == kNoDevice || count == 0 ? Driver::kSeesNone : Driver::kOther;
} catch (const Error&) {
  return Driver::kMissing;
}

bool starts_with_digit(std::string_view text) {
  return !text.empty() && std::isdigit(static_cast<unsigned char>(text.front())) != 0;
}

bool is_device_file(const fs::path& path) {
  constexpr std::string_view kPrefix = "nvidia";
  const std::string name = path.filename();
  if (!name.starts_with(kPrefix) || !starts_with_digit(name.substr(kPrefix.size()))) return false;
  // A cgroup denies with EPERM, as Slurm's does to a job without GPUs; a file's mode with EACCES.
  return access(path.c_str(), R_OK | W_OK) == 0 || errno != EPERM;
}

bool is_driverless_card(const fs::path& device) {
  const auto read = [&](const char* name) {
    std::string word;
    std::ifstream(device / name) >> word;
    return word;
  };
  const bool is_nvidia_gpu = read("vendor") == "0x10de" && read("class").starts_with("0x03");
  if (!is_nvidia_gpu) return false;
  // A container sees its host's whole bus, with the cards that it was not given.
  std::error_code unbound;
  const std::string driver = fs::read_symlink(device / "driver", unbound).filename();
  return driver.empty() || driver == "nouveau";
}

bool any_in(const fs::path& folder, bool (*holds)(const fs::path&)) {
  std::error_code absent;
  return std::ranges::any_of(fs::directory_iterator(folder, absent),
                             [&](const fs::directory_entry& entry) { return holds(entry.path()); });
}

/// CUDA stops at the first entry that is no index or id, such as "", "-1" or Slurm's "NoDevFiles".
bool hides_all(std::string_view devices) {
  devices.remove_prefix(std::min(devices.find_first_not_of(" \"'"), devices.size()));
  return !starts_with_digit(devices) && !devices.starts_with("GPU-") &&
         !devices.starts_with("MIG-");
}

}  // namespace

void* load_cuda_driver() {
  void* library = dlopen("libcuda.so.1", RTLD_LAZY);
  if (library == nullptr) fail("NVIDIA's driver did not load ({})", dlerror());
  return library;
}

GpuSigns find_gpu_signs(const fs::path& root) {
  GpuSigns signs = {
      .driver = ask_driver(),
      .has_device_file = any_in(root / "dev", is_device_file),
      .has_driverless_card = any_in(root / "sys/bus/pci/devices", is_driverless_card)};
  if (const char* devices = std::getenv("CUDA_VISIBLE_DEVICES")) signs.visible_devices = devices;
  return signs;
}

GpuVerdict judge_gpu(const GpuSigns& signs) {
  const std::optional<std::string>& visible = signs.visible_devices;
  if (visible && hides_all(*visible)) {
    return {false, fmt::format("CUDA_VISIBLE_DEVICES is '{}'", *visible)};
  }
  if (signs.driver == Driver::kOther) return {true, ""};
  const bool has_library = signs.driver == Driver::kSeesNone;
  if (signs.has_device_file) {
    if (!has_library) {
      return {true, "libcuda.so.1, the library of NVIDIA's driver, is missing or only a stub"};
    }
    return {true, visible
                      ? fmt::format("the driver finds none for CUDA_VISIBLE_DEVICES '{}'", *visible)
                      : "the driver finds none; check nvidia-smi, and the rights to /dev/nvidia*"};
  }
  if (signs.has_driverless_card) return {true, "NVIDIA's kernel module is not loaded for it"};
  return {false, has_library ? "NVIDIA's driver finds no GPU" : "no NVIDIA driver is installed"};
}

}  // namespace sailfin
