#pragma once

#include <string_view>

namespace sailfin {

/// The text of openapi.json, which cmake/embedded_files.cmake builds in.
std::string_view openapi_document();

}  // namespace sailfin
