#pragma once

#include <vector>

#include "backends/cuda/plans/attention_plan.h"

namespace sailfin::cuda {

/// For each SM, the most pieces of tiles, counted once for each KV head.
inline constexpr int kPrefillPiecesPerSm = 4;

/// Longest first, so that the blocks finish together. Among equals, those that read the same keys
/// are neighbours.
void sort_tiles(std::vector<PrefillTile>& tiles);

/// The length, in blocks of keys, down to which tiles should be cut for `sms` thread blocks to
/// finish soonest. If they are best left whole, it is that of the longest.
int best_piece_length(const std::vector<PrefillTile>& tiles, int kv_heads, int sms);

/// Replaces each tile of more than `length` blocks of keys with even pieces of it, and lists what
/// must then be merged.
std::vector<CutQueries> cut_tiles(const AttentionShape& shape, int length,
                                  std::vector<PrefillTile>& tiles);

}  // namespace sailfin::cuda
