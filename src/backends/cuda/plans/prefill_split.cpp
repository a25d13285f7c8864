#include "backends/cuda/plans/prefill_split.h"

#include <algorithm>
#include <functional>
#include <utility>

#include "backends/cuda/plans/plan_sections.h"

namespace sailfin::cuda {
namespace {

// All lengths here count blocks of kPrefillKeys keys.

/// Starting and ending a tile costs about as much as this many blocks.
constexpr int kTileCost = 2;
/// And so do writing a piece's partial and merging it.
constexpr int kPartialCost = 2;
constexpr int kShortestPiece = 2;
/// The costs are rough, so tiles stay whole unless cutting leaves at most this much of the time.
constexpr double kWorthCutting = 0.9;

int first_block(const PrefillTile& tile) { return tile.first_key / kPrefillKeys; }

int block_count(const PrefillTile& tile) {
  return ceil_div(tile.end_key, kPrefillKeys) - first_block(tile);
}

/// When the last thread block would finish, or zero if the pieces would be too many.
int finish_time(const std::vector<PrefillTile>& tiles, int length, int kv_heads, int sms) {
  std::vector<int> costs;
  int partials = 0;
  for (const PrefillTile& tile : tiles) {
    const int pieces = piece_count(tile, length);
    if (pieces > 1) partials += pieces * kv_heads;
    costs.insert(costs.end(), pieces,
                 ceil_div(block_count(tile), pieces) + kTileCost + (pieces > 1 ? kPartialCost : 0));
  }
  if (partials > kPrefillPiecesPerSm * sms) return 0;
  std::ranges::sort(costs, std::greater());
  std::vector<int> times(sms);
  for (int seat = 0; seat < sms; ++seat) {
    for (int round = 0; dealt_item(round, seat, sms) < std::ssize(costs) * kv_heads; ++round) {
      times[seat] += costs[dealt_item(round, seat, sms) / kv_heads];
    }
  }
  return std::ranges::max(times);
}

}  // namespace

int best_piece_length(const std::vector<PrefillTile>& tiles, int kv_heads, int sms) {
  int longest = 1;
  for (const PrefillTile& tile : tiles) longest = std::max(longest, block_count(tile));
  if (longest <= kShortestPiece) return longest;
  int best = longest;
  double best_time = kWorthCutting * finish_time(tiles, longest, kv_heads, sms);
  for (int length = longest; length > kShortestPiece;) {
    // The longest tile gets the next count of pieces that makes them shorter.
    length = ceil_div(longest, ceil_div(longest, length - 1));
    const int time = finish_time(tiles, length, kv_heads, sms);
    if (time == 0) break;
    if (time >= best_time) continue;
    best = length;
    best_time = time;
  }
  return best;
}

int piece_count(const PrefillTile& tile, int length) { return ceil_div(block_count(tile), length); }

PrefillTile piece_of(PrefillTile tile, int index, int count, int partial) {
  const auto bound = [tile, count](int piece) {
    const int block = first_block(tile) + block_count(tile) * piece / count;
    return std::clamp(block * kPrefillKeys, tile.first_key, tile.end_key);
  };
  tile.first_key = bound(index);
  tile.end_key = bound(index + 1);
  tile.partial = partial;
  return tile;
}

void sort_tiles(std::vector<PrefillTile>& tiles) {
  std::ranges::stable_sort(tiles, {}, [](const PrefillTile& tile) {
    return std::pair(tile.first_key - tile.end_key, tile.first_key);
  });
}

std::vector<CutQueries> cut_tiles(const AttentionShape& shape, int sms,
                                  std::vector<PrefillTile>& tiles) {
  const int length = best_piece_length(tiles, shape.kv_heads, sms);
  const int group = group_size(shape);
  std::vector<CutQueries> cuts;
  int partials = 0;
  for (const PrefillTile& tile : std::exchange(tiles, {})) {
    const int pieces = piece_count(tile, length);
    if (pieces == 1) {
      tiles.push_back(tile);
      continue;
    }
    for (int kv_head = 0; kv_head < shape.kv_heads; ++kv_head) {
      cuts.push_back(
          {.bundle = {tile.first_row, kv_head * group, group},
           .first_query = tile.first_query,
           .queries = std::min(tile.rows * group - tile.first_query, tile_queries(shape)),
           .pieces = pieces,
           .first_slot = first_prefill_slot(partials, kv_head, shape.kv_heads),
           .stride = first_prefill_slot(1, 0, shape.kv_heads)});
    }
    for (int index = 0; index < pieces; ++index) {
      tiles.push_back(piece_of(tile, index, pieces, partials++));
    }
  }
  return cuts;
}

}  // namespace sailfin::cuda
