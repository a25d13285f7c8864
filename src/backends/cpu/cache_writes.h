#pragma once

#include <cstdint>

#include "ops/step.h"

namespace sailfin::cpu {

// Each writes all of a token's heads.
void write_keys(const AttentionShape& shape, const LayerCache& cache, int lanes, const float* keys,
                std::int64_t slot);
void write_values(const AttentionShape& shape, const LayerCache& cache, const float* values,
                  std::int64_t slot);

/// From here on a number rounds to infinity. bfloat16's serves the other types too.
inline float overflow_of(DType type) { return type == DType::kFloat16 ? 0x1.FFEp15F : 0x1.FFp127F; }

}  // namespace sailfin::cpu
