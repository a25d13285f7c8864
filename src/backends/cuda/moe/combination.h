#pragma once

#include <cstdint>

#include "backends/cuda/queue.h"
#include "core/matrix.h"

namespace sailfin::cuda {

/// The place of a choice whose expert is absent, or whose row is padding.
inline constexpr std::int32_t kNoPlace = -1;

/// The output of a MoE layer before it is added up.
struct Combination {
  // As in Routes.
  const float* weights = nullptr;
  const std::int32_t* places = nullptr;
  /// A row for each place.
  const void* results = nullptr;
  /// A row for each of `shared_tokens` tokens from `first_shared` on, or null.
  const void* shared = nullptr;
  int first_shared = 0;
  int shared_tokens = 0;
  /// Zero if there is nothing to add up.
  int top_k = 0;
  int row_vectors = 0;
};

void launch_combine(const Queue& queue, const Combination& parts, const Matrix& output);

}  // namespace sailfin::cuda
