#pragma once

#include <filesystem>
#include <string>

namespace sailfin {

/// The whole file as TextFile reads it, in UTF-8 with LF. Throws Error, naming the file.
std::string read_text_file(const std::filesystem::path& path);

}  // namespace sailfin
