#pragma once

#include <string>

#include "checkpoint/tensors/tensor_reader.h"
#include "checkpoint/tensors/tensor_source.h"

namespace sailfin {

/// As TensorSource::read_cache_scales, under the names of every tool that writes them.
CacheScales take_cache_scales(TensorReader& reader, const std::string& module, DType cache_type);

/// Says which scales take_cache_scales passes over.
void log_unused_cache_scales(const TensorReader& reader, DType cache_type);

}  // namespace sailfin
