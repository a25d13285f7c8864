#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <span>

namespace sailfin::bench {

/// Holds 16 whole multiprocessors for `seconds`, and until they have copied `bytes` within
/// `scratch`.
void occupy_link(cudaStream_t stream, std::span<std::byte> scratch, std::size_t bytes,
                 double seconds);

}  // namespace sailfin::bench
