#pragma once

#include <cstddef>
#include <cstdint>

#include "backends/cuda/plans/gemm_plan.h"
#include "ops/moe.h"
#include "ops/workspace.h"

namespace sailfin::cuda {

/// The size of a Segment.
inline constexpr std::size_t kSegmentBytes = 16;

/// Where the parts of the experts' workspace start, in bytes.
struct MoeMemory {
  /// Without experts it is empty. Throws Error if the kernels do not take such a layer.
  explicit MoeMemory(const WorkspaceNeeds& needs);

  // As in Routes.
  std::size_t weights = 0;
  std::size_t places = 0;
  std::size_t chosen = 0;
  std::size_t tokens = 0;
  std::size_t experts = 0;
  std::size_t starts = 0;
  std::size_t counts = 0;
  std::size_t segments = 0;
  // As in MoeLayer.
  std::size_t hidden = 0;
  std::size_t gated = 0;
  std::size_t prepared = 0;
  std::size_t end = 0;
};

struct MoeShape {
  std::int64_t tokens = 0;
  int top_k = 0;
  GlobalExpertCount experts;
  LocalExpertCount local_experts;
  /// Of the two products.
  int mixed_products = 0;
};

/// For any routing.
std::int64_t most_segments(const MoeShape& shape, int tile_tokens);

/// How both products of a layer divide their work. It is chosen for even routing, and is right for
/// any.
GroupedShape plan_segments(const Gpu& gpu, const MoeShape& shape);

}  // namespace sailfin::cuda
