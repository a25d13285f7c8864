#pragma once

#include <cstddef>

#include "backends/cuda/plans/gpu.h"
#include "backends/cuda/plans/tuning.h"
#include "core/math.h"
#include "ops/lora_linear.h"

namespace sailfin {
struct WorkspaceNeeds;
}

namespace sailfin::cuda {

/// The columns of A that a warp loads at once for a narrow tile. A split has whole runs of them.
inline constexpr int kLoraRunColumns = 256;
/// Of a block.
inline constexpr int kLoraWarps = 4;

/// The outputs of a tile that one warp expands.
SAILFIN_HOST_DEVICE constexpr int lora_strip_columns(int tile_rows) {
  return tile_rows == kNarrowLoraTile ? 128 : 64;
}

/// How Ops::lora_linear adds its terms.
struct LoraLaunch {
  /// The warps that divide the columns of a factor's A, and the columns of each.
  int splits = 0;
  int depth = 0;
  /// Of a tile's outputs.
  int strips = 0;
  /// Whether one kernel shrinks and expands, beside the GEMM. The two grids are then the same.
  bool is_fused = false;
  int shrink_blocks = 0;
  int expand_blocks = 0;
};

/// `is_contended` is as in Context.
LoraLaunch plan_lora(const Gpu& gpu, const Tuning& tuning, bool is_contended,
                     const LoraLinearArgs& args);

/// The room for the splits' sums, in any step.
std::size_t lora_partial_bytes(const WorkspaceNeeds& needs, const Tuning& tuning);

}  // namespace sailfin::cuda
