#include "core/module.h"

#include <dlfcn.h>
#include <link.h>

#include <array>
#include <climits>
#include <string>

#include "core/error.h"
#include "core/nvidia_library.h"

namespace sailfin {
namespace {

namespace fs = std::filesystem;

/// The folder of libraries that goes with the program or the shared library that holds this code.
fs::path library_folder() {
  Dl_info symbol{};
  link_map* object = nullptr;
  dladdr1(reinterpret_cast<void*>(&library_folder), &symbol, reinterpret_cast<void**>(&object),
          RTLD_DL_LINKMAP);
  const bool is_program = object == nullptr || *object->l_name == '\0';
  if (is_program) return fs::read_symlink("/proc/self/exe").parent_path().parent_path() / "lib";
  // The name may be relative to a working folder that has changed since; the origin is not.
  std::array<char, PATH_MAX> origin{};
  if (dlinfo(object, RTLD_DI_ORIGIN, origin.data()) != 0) fail("dlinfo failed: {}", dlerror());
  return fs::weakly_canonical(origin.data() / fs::path(object->l_name).filename()).parent_path();
}

}  // namespace

fs::path module_path(std::string_view file_name) { return library_folder() / file_name; }

void* load_entry_point(const fs::path& module, const char* symbol, std::string_view description) {
  void* library = dlopen(module.c_str(), RTLD_NOW);
  if (library == nullptr) {
    // Only the module knows which version it needs, and the loader's message starts with that.
    const std::string problem = dlerror();
    if (!problem.starts_with("libcublasLt.")) fail("{} did not load: {}", description, problem);
    open_nvidia_library(problem.substr(0, problem.find(':')), description);
    library = dlopen(module.c_str(), RTLD_NOW);
  }
  void* entry = library != nullptr ? dlsym(library, symbol) : nullptr;
  if (entry == nullptr) fail("{} did not load: {}", description, dlerror());
  return entry;
}

}  // namespace sailfin
