#include "backends/cpu/collectives/link.h"

#include <dlfcn.h>

#include <filesystem>

#include "core/error.h"

namespace sailfin::cpu {

std::unique_ptr<Link> open_link(const LinkOptions& options) {
  const std::filesystem::path path =
      std::filesystem::read_symlink("/proc/self/exe").parent_path().parent_path() /
      "lib/libsailfin_gloo.so";
  if (!std::filesystem::exists(path)) {
    fail(
        "this build cannot join the CPUs of several hosts ({} is missing); install Gloo and run "
        "`make build`",
        path.string());
  }
  // Never closed: links and exceptions hold code of the module.
  void* library = dlopen(path.c_str(), RTLD_NOW);
  void* entry = library != nullptr ? dlsym(library, "sailfin_create_gloo_link") : nullptr;
  if (entry == nullptr) fail("Gloo, which joins the CPUs of hosts, did not load: {}", dlerror());
  return std::unique_ptr<Link>(reinterpret_cast<Link* (*)(const LinkOptions*)>(entry)(&options));
}

}  // namespace sailfin::cpu
