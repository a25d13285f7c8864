#pragma once

namespace sailfin {

/// A test keeps this equal to the version in CMakeLists.txt.
constexpr const char* kVersion = "0.1.0";

}  // namespace sailfin
