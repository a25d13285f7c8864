#pragma once

#include <optional>

#include "checkpoint/quant/scheme.h"
#include "ops/weights.h"

namespace sailfin {

/// Rounds a weight that has values, quantized or not, to an FP8 scheme. Each block's largest value
/// becomes the largest code, or under MX at least half of it. No block spans two parts.
/// Nothing if a value is not finite.
std::optional<QuantizedWeight> quantize_to_fp8(const WeightSource& source, const Scheme& scheme);

}  // namespace sailfin
