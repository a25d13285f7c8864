#include "backends/cuda/plans/shared_plan.h"

#include <algorithm>
#include <map>

#include "backends/cuda/plans/prefill_split.h"
#include "ops/shared_keys.h"

namespace sailfin::cuda {
namespace {

static_assert(kSharedKeysStep % kPrefillKeys == 0, "shared keys are whole blocks, with no mask");

/// A group that gets tiles. `whole` has all its keys, and its first queries.
struct TiledGroup {
  int level = 0;
  PrefillTile whole;
};

int queries_of(const AttentionShape& shape, const PrefillTile& tile) {
  return tile.rows * group_size(shape);
}

void add_tiles(const AttentionShape& shape, PrefillTile tile, std::vector<PrefillTile>& tiles) {
  for (; tile.first_query < queries_of(shape, tile); tile.first_query += kPrefillQueries) {
    tiles.push_back(tile);
  }
}

std::vector<TiledGroup> choose_groups(const AttentionShape& shape, int slots,
                                      std::span<const SequenceSpan> spans, SharedPlan& plan) {
  std::vector<TiledGroup> chosen;
  for (int level = 0; level < kSharedLevels; ++level) {
    for (const auto& [keys, members, rows] : sharing_groups(spans, level)) {
      const auto count = static_cast<int>(rows.size());
      const int tiles = ceil_div(count * group_size(shape), kPrefillQueries);
      if (tiles >= std::ssize(members) || count * shape.query_heads > slots) continue;
      slots -= count * shape.query_heads;
      chosen.push_back({level,
                        {.first_row = static_cast<int>(plan.group_rows.size()),
                         .rows = count,
                         .context_length = keys + count,
                         .first_page = spans[members.front()].first_page,
                         .first_key = plan.first_keys[members.front()],
                         .end_key = keys}});
      plan.group_rows.insert(plan.group_rows.end(), rows.begin(), rows.end());
      for (const std::int32_t member : members) plan.first_keys[member] = keys;
    }
  }
  return chosen;
}

int piece_length(const AttentionShape& shape, int sms, std::span<const TiledGroup> groups) {
  std::vector<PrefillTile> tiles;
  for (const TiledGroup& group : groups) add_tiles(shape, group.whole, tiles);
  const auto slots_for = [&](int length) {
    std::int64_t rows = 0;
    for (const TiledGroup& group : groups) {
      rows += std::int64_t{group.whole.rows} * piece_count(group.whole, length);
    }
    return rows * shape.query_heads;
  };
  // Here a tile needs slots even if it stays whole.
  int length = best_piece_length(tiles, shape.kv_heads, sms);
  while (slots_for(length) > prefill_slots(sms)) length *= 2;
  return length;
}

}  // namespace

SharedPlan plan_shared_keys(const AttentionShape& shape, int sms,
                            std::span<const SequenceSpan> spans) {
  SharedPlan plan = {.first_keys = std::vector<std::int32_t>(spans.size())};
  const std::vector<TiledGroup> groups = choose_groups(shape, prefill_slots(sms), spans, plan);
  const int length = piece_length(shape, sms, groups);
  std::map<std::int32_t, SharingRow> rows;
  int slot = 0;
  for (const auto& [level, whole] : groups) {
    const int pieces = piece_count(whole, length);
    for (int index = 0; index < whole.rows; ++index) {
      const std::int32_t row = plan.group_rows[whole.first_row + index];
      rows.try_emplace(row, SharingRow{.row = row}).first->second.levels[level] = {
          slot + index * group_size(shape), pieces, queries_of(shape, whole)};
    }
    for (int index = 0; index < pieces; ++index, slot += whole.rows * shape.query_heads) {
      add_tiles(shape, piece_of(whole, index, pieces, slot), plan.tiles);
    }
  }
  sort_tiles(plan.tiles);
  for (const auto& [row, sharing] : rows) plan.rows.push_back(sharing);
  return plan;
}

std::size_t shared_plan_bytes(const AttentionShape& shape, int sms, const StepLimits& limits) {
  if (limits.sequences < 2) return 0;
  const std::size_t rows = std::min(
      {limits.rows, limits.sequences * kMostDecodeRows, prefill_slots(sms) / shape.query_heads});
  // A group has fewer tiles than members.
  const std::size_t tiles =
      kSharedLevels * limits.sequences + kPrefillPiecesPerSm * sms / shape.kv_heads;
  constexpr std::size_t kAlignment = alignof(PlanHeader);
  return round_up(tiles * sizeof(PrefillTile), kAlignment) +
         round_up(rows * sizeof(SharingRow), kAlignment) +
         round_up(kSharedLevels * rows * sizeof(std::int32_t), kAlignment);
}

}  // namespace sailfin::cuda
