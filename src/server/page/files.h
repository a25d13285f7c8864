#pragma once

#include <string_view>

namespace sailfin {

/// The files of this folder, which cmake/embedded_files.cmake builds in.
std::string_view page_markup();
std::string_view page_style();
/// All the scripts, as one module.
std::string_view page_script();

}  // namespace sailfin
