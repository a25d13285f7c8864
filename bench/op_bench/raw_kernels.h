#pragma once

#include <cstddef>

namespace sailfin::bench {

/// The bandwidth ceiling, in bytes a second: back-to-back streaming reads of 112 MiB each, with
/// dependent launch. `memory` is on the GPU, and many times that size.
double measure_bandwidth(const void* memory, std::size_t bytes);

/// Fills GPU memory with bfloat16 values that are uniform in +-bound, and waits for it.
void fill_random(void* memory, std::size_t bytes, float bound);
/// The same in FP8.
void fill_random_fp8(void* memory, std::size_t bytes, float bound);

}  // namespace sailfin::bench
