#pragma once

#include <filesystem>
#include <string_view>

namespace sailfin {

/// Where a module that the program loads on demand would be.
std::filesystem::path module_path(std::string_view file_name);

/// Loads the module for good, as buffers and exceptions may hold its code. Throws Error, which
/// calls the module `description`.
void* load_entry_point(const std::filesystem::path& module, const char* symbol,
                       std::string_view description);

}  // namespace sailfin
