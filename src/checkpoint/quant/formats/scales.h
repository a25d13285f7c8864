#pragma once

#include <span>
#include <string>
#include <vector>

#include "checkpoint/quant/formats/format.h"

// Reads the scales that a part keeps, and refuses those that are not finite.

namespace sailfin {

void check_finite(TensorReader& reader, const std::string& name, std::span<const float> scales);

/// From [row blocks][groups], or from one value for the whole tensor, to QuantizedWeight::scales.
/// An MX scheme's may be E8M0 exponents, and NVFP4's are E4M3.
std::vector<float> read_scales(TensorReader& reader, const std::string& name, const Part& part);

/// The same from a tensor whose rows lie so, but which has one of `shapes`.
std::vector<float> read_scales(TensorReader& reader, const std::string& name, const Part& part,
                               const std::vector<Shape>& shapes);

/// The same from [groups][rows].
std::vector<float> read_transposed_scales(TensorReader& reader, const std::string& name,
                                          const Part& part);

/// One positive number.
float read_divisor(TensorReader& reader, const std::string& name);

}  // namespace sailfin
