#pragma once

#include <cstddef>

namespace sailfin {

/// Lets the process open as many files as it may. The usual 1024 would cap its connections.
/// Returns how many files the process may then have open.
std::size_t raise_file_limit();

}  // namespace sailfin
