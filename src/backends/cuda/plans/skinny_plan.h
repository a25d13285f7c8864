#pragma once

#include <optional>

#include "backends/cuda/plans/gemm_plan.h"

namespace sailfin::cuda {

/// Of a tile.
inline constexpr int kSkinnyTokens = 8;
inline constexpr int kMostSkinnyWarps = 32;
/// A box of a row-major weight. Its two block scales follow it in a slot.
inline constexpr int kItemBoxBytes = kStripRows * kBoxRowBytes;

/// A launch of the skinny GEMM. An item is a strip of the weight by one box of columns.
///
/// Shared memory holds a slot for each of the block's items, and then its tokens.
struct SkinnyPlan {
  /// Of a block.
  int strips = 0;
  /// The warps that divide a strip, and the items of each but the last.
  int slices = 0;
  int slice_items = 0;
  /// The items of a strip.
  int depth = 0;
  int slot_bytes = 0;
  int input_offset = 0;
  /// From one token to the next.
  int input_pitch = 0;
  int shared_bytes = 0;
};

/// None if another kernel should be faster, or if a strip does not fit in shared memory.
std::optional<SkinnyPlan> plan_skinny_gemm(const Gpu& gpu, const Tuning& tuning,
                                           const GemmShape& shape);

}  // namespace sailfin::cuda
