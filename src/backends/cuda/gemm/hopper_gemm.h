#pragma once

#include <cuda.h>

#include <algorithm>
#include <array>

#include "backends/cuda/gemm/product.h"
#include "backends/cuda/plans/gemm_plan.h"
#include "backends/cuda/queue.h"

namespace sailfin::cuda {

/// Gives each counter a cache line of its own.
inline constexpr int kMeetingStride = 32;

/// Where blocks meet that are no cluster.
struct SplitScratch {
  /// kMaxSharedBytes for each multiprocessor.
  std::byte* mail = nullptr;
  /// kMeetingStride for each multiprocessor, zero at first.
  int* arrivals = nullptr;
  /// For GemmPlan::claims_tiles. Zero between launches.
  unsigned* claims = nullptr;
};

/// A narrow tile ends so soon that dividing in the usual way is a large part of it.
class FastDivisor {
 public:
  explicit FastDivisor(int divisor) : inverse_(ceil_div(std::uint64_t{1} << kBits, divisor)) {}

  /// Exact while the number times the divisor has fewer than kBits.
  SAILFIN_HOST_DEVICE int divide(unsigned number) const { return number * inverse_ >> kBits; }

 private:
  static constexpr int kBits = 40;

  std::uint64_t inverse_;
};

struct GemmParams {
  /// Unless the operands are mixed.
  CUtensorMap weight;
  CUtensorMap input;
  Product product;
  GemmPlan plan;
  SplitScratch scratch;
  /// In tiles of a pair, in token tiles and in boxes.
  int row_tiles;
  int token_tiles;
  int boxes;
  FastDivisor row_tiles_divisor;
  /// The stage at which each block of a split starts, and the end of the last.
  std::array<int, kMaxSplit + 1> depths;
  /// The rows of a box of the input, and the token at which the second block of a pair loads.
  int input_rows;
  int second_token;
  // What the plan would otherwise work out for each stage.
  int stage_bytes;
  int input_offset;
  int weight_box_bytes;
  /// From the start of the ring, which is the inbox if this is zero.
  int inbox_offset;
};

using GemmKernel = void (*)(GemmParams);

// Each is null for a width that was not compiled.
GemmKernel dense_kernel(DType type, int tile_tokens);
GemmKernel fp8_kernel(DType type, int tile_tokens);
GemmKernel mixed_kernel(DType type, int tile_tokens);

/// Two warps load. Where registers are short they are part of a warpgroup, which can pass its own
/// on. A third warp of it clears the output for atomic sums.
constexpr bool has_loader_group(Operands operands, int tile_tokens) {
  return operands == Operands::kMixed ||
         tile_tokens >= (is_fp8(operands) ? kWidestTile : kStretchedTile);
}

/// In place of the warp that loads the input.
constexpr int gathering_warps(int tile_tokens) { return std::min(ceil_div(tile_tokens, 32), 3); }

constexpr unsigned gemm_threads(Operands operands, int tile_tokens, int warpgroups, bool gathers) {
  const int loaders = has_loader_group(operands, tile_tokens)
                          ? 4
                          : 1 + (gathers ? gathering_warps(tile_tokens) : 1);
  return 32 * (4 * warpgroups + loaders);
}

/// Gpu::clusters for the current GPU.
ClusterCounts count_gemm_clusters();

void launch_hopper_gemm(const Queue& queue, const GemmPlan& plan, const Product& product,
                        const SplitScratch& scratch);

}  // namespace sailfin::cuda
