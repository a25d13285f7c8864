#pragma once

#include "backends/cuda/gemm/hopper_claims.cuh"
#include "backends/cuda/gemm/hopper_gemm.h"
#include "backends/cuda/gemm/tile.cuh"

namespace sailfin::cuda {

/// Which tiles and columns a block takes. A layer of the grid is a team, and teams take turns
/// unless they have `claims`.
class BlockSchedule {
 public:
  __device__ BlockSchedule(const GemmParams& params, const TileClaims& claims)
      : claims(claims), params_(params) {
    const GemmPlan& plan = params.plan;
    const Grouping& grouping = params.product.grouping;
    token_tiles_ = grouping.segment_count == nullptr ? params.token_tiles : *grouping.segment_count;
    pair_index = blockIdx.x & (plan.pair - 1);
    split_index = blockIdx.x >> (plan.pair - 1);
    first_depth = params.depths[split_index];
    end_depth = params.depths[split_index + 1];
  }

  /// The first block of this one's split, in the whole grid.
  __device__ std::int64_t first_of_split() const { return blockIdx.y * gridDim.x + pair_index; }

  /// Within the block's cluster.
  __device__ int rank_of(int split, int pair) const {
    return (params_.plan.meeting == Meeting::kInCluster ? split * params_.plan.pair : 0) + pair;
  }

  /// Only the last stage of all can be short.
  __device__ int boxes_at(int depth) const {
    return min(params_.plan.boxes, params_.boxes - depth * params_.plan.boxes);
  }

  /// Of all teams.
  __device__ int tiles() const { return params_.row_tiles * token_tiles_; }

  __device__ TileCorner corner(int tile) const {
    const GemmPlan& plan = params_.plan;
    int token_tile = params_.row_tiles_divisor.divide(tile);
    int row_tile = tile - token_tile * params_.row_tiles;
    if (plan.band > 1) {
      const int first_of_band = token_tile - token_tile % plan.band;
      const int in_band = tile - first_of_band * params_.row_tiles;
      const int band = min(plan.band, token_tiles_ - first_of_band);
      row_tile = in_band / band;
      token_tile = first_of_band + in_band % band;
    }
    return corner_of(params_.product, first_row(row_tile), token_tile, plan.tile_tokens);
  }

  template <Walker kWalker, typename Visit>
  __device__ __forceinline__ void for_each_tile(const Visit& visit) const {
    for (int round = 0;; ++round) {
      int tile = blockIdx.y + round * gridDim.y;
      if (claims.are_used) {
        if (kWalker == Walker::kWeightLoader && pair_index == 0) {
          claims.claim(round, params_.scratch.claims, tiles(), params_.plan.pair);
        }
        tile = claims.await<kWalker>(round);
      }
      if (tile >= tiles()) return;
      visit(corner(tile));
    }
  }

  const TileClaims claims;
  int pair_index;
  int split_index;
  int first_depth;
  int end_depth;

 private:
  __device__ int first_row(int row_tile) const {
    return (row_tile * params_.plan.pair + pair_index) * params_.plan.tile_rows;
  }

  const GemmParams& params_;
  int token_tiles_;
};

}  // namespace sailfin::cuda
