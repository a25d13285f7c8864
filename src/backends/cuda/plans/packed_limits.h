#pragma once

#include <cstdint>

#include "ops/packed.h"

namespace sailfin::cuda {

inline constexpr int kNarrowestPackedHead = 16;
inline constexpr int kWidestPackedHead = 128;
inline constexpr int kWidestLayerNorm = 16384;

// Both throw Error for what the kernels do not take.
void check_packed_heads(DType type, const PackedHeads& heads);
void check_layer_norm_width(std::int64_t width);

}  // namespace sailfin::cuda
