#pragma once

#include <memory>

#include "checkpoint/tensors/tensor_source.h"

namespace sailfin {

/// Makes up every weight that it is asked for, the same ones at each start. Those that `format`
/// would quantize are quantized; it may be null.
std::unique_ptr<TensorSource> create_dummy_source(std::shared_ptr<const Format> format);

/// For the request's source, which has random values: scales that give random codes the same
/// variance.
QuantizedWeight random_quantized_weight(const WeightRequest& request, const WeightSource& source,
                                        const Scheme& scheme);

}  // namespace sailfin
