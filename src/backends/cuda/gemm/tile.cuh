#pragma once

#include <cstddef>

#include "backends/cuda/gemm/product.h"

namespace sailfin::cuda {

/// Where a tile lies.
struct TileCorner {
  /// Within the expert's weight.
  int row;
  int token;
  int end_token;
  int expert;

  __device__ int tokens() const { return end_token - token; }
};

/// Token tile number `index` of a product, which for a grouped one is a segment.
__device__ __forceinline__ TileCorner corner_of(const Product& product, int row, int index,
                                                int tile_tokens) {
  if (product.grouping.segments != nullptr) {
    const Segment segment = product.grouping.segments[index];
    return {row, segment.first_token, segment.end_token, segment.expert};
  }
  const int token = index * tile_tokens;
  return {row, token, min(token + tile_tokens, product.output.tokens), 0};
}

__device__ __forceinline__ const std::byte* weight_of(const Product& product,
                                                      const TileCorner& corner) {
  return static_cast<const std::byte*>(product.weight.data) +
         corner.expert * product.grouping.expert_bytes;
}

__device__ __forceinline__ const float* scales_of(const Product& product,
                                                  const TileCorner& corner) {
  return product.weight_scales + corner.expert * product.grouping.expert_scales;
}

}  // namespace sailfin::cuda
