#include "core/module.h"

#include <dlfcn.h>

#include "core/error.h"

namespace sailfin {

std::filesystem::path module_path(std::string_view file_name) {
  return std::filesystem::read_symlink("/proc/self/exe").parent_path().parent_path() / "lib" /
         file_name;
}

void* load_entry_point(const std::filesystem::path& module, const char* symbol,
                       std::string_view description) {
  void* library = dlopen(module.c_str(), RTLD_NOW);
  void* entry = library != nullptr ? dlsym(library, symbol) : nullptr;
  if (entry == nullptr) fail("{} did not load: {}", description, dlerror());
  return entry;
}

}  // namespace sailfin
