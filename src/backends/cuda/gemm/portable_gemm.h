#pragma once

#include "backends/cuda/gemm/product.h"

namespace sailfin::cuda {

/// For mixed operands, and for grouped products of 16-bit ones. `tile_tokens` is 16, 32 or 64, and
/// the tokens make up at most `token_tiles` tiles.
void launch_portable_gemm(const Queue& queue, const Product& product, int tile_tokens,
                          int token_tiles);

/// The width of a plain product's tiles.
int portable_tile_tokens(const Queue& queue, const GemmShape& shape);

}  // namespace sailfin::cuda
