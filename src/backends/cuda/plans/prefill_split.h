#pragma once

#include <vector>

#include "backends/cuda/plans/attention_plan.h"

namespace sailfin::cuda {

/// For each SM, the most pieces of tiles, counted once for each KV head.
inline constexpr int kPrefillPiecesPerSm = 4;

constexpr int prefill_slots(int sms) { return kPrefillPiecesPerSm * sms * kPrefillQueries; }

/// The length of piece with which `sms` thread blocks finish first, in blocks of kPrefillKeys. If
/// the tiles are best left whole, it is that of the longest.
int best_piece_length(const std::vector<PrefillTile>& tiles, int kv_heads, int sms);
int piece_count(const PrefillTile& tile, int length);
PrefillTile piece_of(PrefillTile tile, int index, int count, int partial);

/// Longest first, so that the blocks finish together. Among equals, those that read the same keys
/// are neighbours.
void sort_tiles(std::vector<PrefillTile>& tiles);

/// Replaces long tiles with even pieces of them, if `sms` thread blocks then finish sooner. Lists
/// what must be merged.
std::vector<CutQueries> cut_tiles(const AttentionShape& shape, int sms,
                                  std::vector<PrefillTile>& tiles);

}  // namespace sailfin::cuda
