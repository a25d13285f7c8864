#include "core/nvidia_library.h"

#include <dlfcn.h>

#include <filesystem>
#include <vector>

#include "core/environment.h"
#include "core/error.h"
#include "core/module.h"

namespace sailfin {
namespace {

namespace fs = std::filesystem;

/// Folders that may have libraries in lib64 or lib.
std::vector<fs::path> installations() {
  // From site-packages/sailfin/lib. CUDA 13's wheels share a folder, and CUDA 12's do not.
  const fs::path wheels = module_path("../../nvidia").lexically_normal();
  std::vector<fs::path> folders = {wheels / "cu13", wheels / "cublas", wheels / "nccl"};
  if (const auto home = environment_variable("CUDA_HOME")) folders.emplace_back(*home);
  folders.emplace_back("/usr/local/cuda");
  return folders;
}

}  // namespace

void* open_nvidia_library(const std::string& file_name, std::string_view user) {
  if (void* library = dlopen(file_name.c_str(), RTLD_NOW)) return library;
  std::string problem = dlerror();
  for (const fs::path& installation : installations()) {
    for (const char* folder : {"lib64", "lib"}) {
      const fs::path path = installation / folder / file_name;
      if (std::error_code ignored; !fs::exists(path, ignored)) continue;
      if (void* library = dlopen(path.c_str(), RTLD_NOW)) return library;
      problem = dlerror();
    }
  }
  fail(
      "{} needs a library of NVIDIA's that did not load ({}); install Sailfin's wheel with the "
      "extra [cuda], set CUDA_HOME to a toolkit that has it, or add its folder to LD_LIBRARY_PATH",
      user, problem);
}

}  // namespace sailfin
