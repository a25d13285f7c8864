#pragma once

#include <memory>

#include "checkpoint/quant/online_config.h"
#include "checkpoint/tensors/tensor_source.h"

namespace sailfin {

/// Quantizes the layers of `source` as they are read. Those in integers stay as they are. When it
/// finishes, it logs how many took each format, and warns of each pattern that matched nothing.
std::unique_ptr<TensorSource> create_online_source(std::unique_ptr<TensorSource> source,
                                                   OnlineConfig config);

}  // namespace sailfin
