#pragma once

#include "backends/cuda/gemm/hopper_gemm.h"
#include "backends/cuda/gemm/tile.cuh"

namespace sailfin::cuda {

/// Which tiles and columns a block takes. A layer of the grid is a team, and teams take turns.
class BlockSchedule {
 public:
  __device__ explicit BlockSchedule(const GemmParams& params) : params_(params) {
    const GemmPlan& plan = params.plan;
    const Grouping& grouping = params.product.grouping;
    token_tiles_ = grouping.list.count == nullptr ? params.token_tiles : *grouping.list.count;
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

  /// Stubs not counted.
  __device__ int tiles() const { return params_.row_tiles * token_tiles_; }

  __device__ TileCorner corner(int tile) const {
    const GemmPlan& plan = params_.plan;
    int row_tile = tile;
    int token_tile = 0;
    if (token_tiles_ > 1) {
      const int first_of_band = tile / (plan.band * params_.row_tiles) * plan.band;
      const int in_band = tile - first_of_band * params_.row_tiles;
      const int band = min(plan.band, token_tiles_ - first_of_band);
      row_tile = in_band / band;
      token_tile = first_of_band + in_band % band;
    }
    return corner_of(params_.product, first_row(row_tile), token_tile, plan.tile_tokens);
  }

  /// Calls visit(corner). Stubs are dealt on their own, so that all teams get as many. A team takes
  /// one when it comes to that expert, whose weights the others are just bringing into L2.
  template <bool kMayHaveStubs, typename Visit>
  __device__ __forceinline__ void for_each_tile(const Visit& visit) const {
    const SegmentList& stubs = params_.product.grouping.stubs;
    int tile = blockIdx.y;
    int stub = gridDim.y - 1 - blockIdx.y;
    while (true) {
      const bool has_tile = tile < tiles();
      TileCorner next = has_tile ? corner(tile) : TileCorner();
      bool is_stub = false;
      if (kMayHaveStubs && stubs.count != nullptr && stub < *stubs.count * params_.row_tiles) {
        const Segment segment = stubs.segments[stub / params_.row_tiles];
        is_stub = !has_tile || segment.expert <= next.expert;
        if (is_stub)
          next = {first_row(stub % params_.row_tiles), segment.first_token, segment.end_token,
                  segment.expert};
      }
      if (!has_tile && !is_stub) return;
      tile += is_stub ? 0 : gridDim.y;
      stub += is_stub ? gridDim.y : 0;
      visit(next);
    }
  }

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
