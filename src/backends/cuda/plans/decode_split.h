#pragma once

#include <span>

#include "backends/cuda/plans/attention_plan.h"

namespace sailfin::cuda {

/// Divides the keys of `sequences`, for each of `bundles` bundles of heads, evenly over `shares`.
void balance_decode(std::span<const DecodeSequence> sequences, int bundles,
                    std::span<DecodeShare> shares);

/// Moves the shares that have work, which come first, to equal distances among the idle ones.
void spread_shares(std::span<DecodeShare> shares);

/// Cuts each unit into `split` pieces, or fewer if it is short, and gives each a share.
void split_decode(std::span<const DecodeSequence> sequences, int bundles, int split,
                  std::span<DecodeShare> shares);

}  // namespace sailfin::cuda
