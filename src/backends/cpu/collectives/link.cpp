#include "backends/cpu/collectives/link.h"

#include <filesystem>

#include "core/error.h"
#include "core/module.h"

namespace sailfin::cpu {

std::unique_ptr<Link> open_link(const LinkOptions& options) {
  const std::filesystem::path path = module_path("libsailfin_gloo.so");
  if (!std::filesystem::exists(path)) {
    fail(
        "this build cannot join the CPUs of several nodes ({} is missing); install Gloo and run "
        "`make build`",
        path.string());
  }
  void* entry =
      load_entry_point(path, "sailfin_create_gloo_link", "Gloo, which joins the CPUs of nodes,");
  return std::unique_ptr<Link>(reinterpret_cast<Link* (*)(const LinkOptions*)>(entry)(&options));
}

}  // namespace sailfin::cpu
