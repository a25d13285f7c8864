#include "ops/lora_plan.h"

#include <algorithm>
#include <numeric>
#include <vector>

#include "core/math.h"

namespace sailfin {
namespace {

struct PlanSize {
  PlanSize(std::int32_t rows, std::int32_t slots)
      : tile_rows(rows < kFewestWideLoraRows ? kNarrowLoraTile : kWideLoraTile),
        tiles(std::min(rows, ceil_div(rows, tile_rows) + slots)) {}

  std::size_t rows_offset() const { return sizeof(LoraCounts) + sizeof(RowLora) * tiles; }
  std::size_t bytes() const { return rows_offset() + sizeof(std::int32_t) * tiles * tile_rows; }

  std::int32_t tile_rows;
  std::int32_t tiles;
};

}  // namespace

std::size_t lora_plan_bytes(std::int32_t rows, std::int32_t slots) {
  return std::max(PlanSize(rows, slots).bytes(),
                  PlanSize(std::min(rows, kFewestWideLoraRows - 1), slots).bytes());
}

LoraPlan write_lora_plan(std::span<const RowLora> rows, std::int32_t slots,
                         std::span<std::byte> memory, const std::byte* on_device) {
  const PlanSize size(static_cast<std::int32_t>(rows.size()), slots);
  auto* const tiles = reinterpret_cast<RowLora*>(memory.data() + sizeof(LoraCounts));
  auto* const tiled_rows = reinterpret_cast<std::int32_t*>(memory.data() + size.rows_offset());
  std::fill_n(tiled_rows, size.tiles * size.tile_rows, kNoRow);

  const auto group_of = [&](std::int32_t row) {
    return rows[row].slices > 0 ? rows[row].slot : slots;
  };
  std::vector<std::int32_t> order(rows.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, group_of);

  LoraCounts counts;
  std::uint32_t kinds = 0;
  std::int32_t next = 0;
  for (const std::int32_t row : order) {
    if (next % size.tile_rows == 0 || group_of(row) != group_of(tiled_rows[next - 1])) {
      next = counts.tiles * size.tile_rows;
      tiles[counts.tiles++] = rows[row];
      counts.adapted_tiles += rows[row].slices > 0 ? 1 : 0;
      counts.slices = std::max(counts.slices, rows[row].slices);
      kinds |= rows[row].kinds;
    }
    tiled_rows[next++] = row;
  }
  *reinterpret_cast<LoraCounts*>(memory.data()) = counts;
  return {.counts = reinterpret_cast<const LoraCounts*>(on_device),
          .tiles = reinterpret_cast<const RowLora*>(on_device + sizeof(LoraCounts)),
          .rows = reinterpret_cast<const std::int32_t*>(on_device + size.rows_offset()),
          .tile_rows = size.tile_rows,
          .most_tiles = size.tiles,
          .kinds = kinds};
}

}  // namespace sailfin
