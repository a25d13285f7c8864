#pragma once

#include <filesystem>
#include <memory>

#include "checkpoint/tensors/tensor_source.h"

namespace sailfin {

/// Reads a folder's safetensors files. Without a format, no weight may be quantized.
std::unique_ptr<TensorSource> open_file_source(const std::filesystem::path& folder,
                                               std::shared_ptr<const Format> format);

}  // namespace sailfin
