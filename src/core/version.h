#pragma once

namespace sailfin {

/// CMakeLists.txt and pyproject.toml read the version from here.
constexpr const char* kVersion = "0.1.0";

}  // namespace sailfin
