#pragma once

#include <string>
#include <string_view>

namespace sailfin {

/// Loads a library such as "libnccl.so.2" for good, from the first of these that has it: the
/// loader's path, NVIDIA's wheels beside our Python package, CUDA_HOME and /usr/local/cuda.
/// Throws Error, which says that `user` needs it.
void* open_nvidia_library(const std::string& file_name, std::string_view user);

}  // namespace sailfin
