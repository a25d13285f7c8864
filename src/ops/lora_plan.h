#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "ops/lora_linear.h"

namespace sailfin {

/// A step of so many rows has wide tiles.
inline constexpr std::int32_t kFewestWideLoraRows = 256;

/// The room for the plan of up to so many rows, among which are at most `slots` adapters.
std::size_t lora_plan_bytes(std::int32_t rows, std::int32_t slots);

/// Fills `memory`, which has that size and will be copied to `on_device`. All of the result but its
/// kinds depends only on the number of rows and of slots.
LoraPlan write_lora_plan(std::span<const RowLora> rows, std::int32_t slots,
                         std::span<std::byte> memory, const std::byte* on_device);

}  // namespace sailfin
