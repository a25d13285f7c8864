#pragma once

#include <span>

#include "checkpoint/quant/formats/format.h"

// Reads a request from its WeightRequest::stacked.

namespace sailfin {

/// Whether the files have the stack unquantized.
bool has_plain_stack(const TensorReader& reader, const WeightRequest& request);
/// Its scheme, if they have it in that format, which may be null.
std::optional<Scheme> stack_scheme(const TensorReader& reader, const Format* format,
                                   const WeightRequest& request);

/// Fills in the parts, any codes and the bias, from either. `order` is as in KeptRows.
void read_stack(TensorReader& reader, const Format* format, const WeightRequest& request,
                std::span<const std::int32_t> order, WeightSource& source);

}  // namespace sailfin
