#include "checkpoint/sharding/column_cut.h"

#include <algorithm>
#include <cstring>
#include <numeric>
#include <utility>
#include <vector>

#include "core/parallel.h"

namespace sailfin {
namespace {

/// What a share has of one group.
struct Piece {
  std::int64_t group = 0;
  /// In the whole weight, and in the share's input.
  std::vector<std::int32_t> columns;
  std::vector<std::int32_t> inputs;
};

std::vector<Piece> pieces_of(const ColumnCut& cut, std::int64_t columns, std::int64_t group_size) {
  std::vector<Piece> pieces;
  for (std::int32_t sorted = 0; sorted < columns; ++sorted) {
    const std::int32_t column = cut.order.empty() ? sorted : cut.order[sorted];
    const std::int32_t input = cut.has_sorted_input ? sorted : column;
    if (!cut.share.contains(input)) continue;
    const std::int64_t group = sorted / group_size;
    if (pieces.empty() || pieces.back().group != group) pieces.push_back({.group = group});
    pieces.back().columns.push_back(column);
    pieces.back().inputs.push_back(static_cast<std::int32_t>(input - cut.share.first));
  }
  return pieces;
}

/// The largest groups that the pieces fill, of which the last may be short. Zero if there are none.
std::int64_t common_group_size(std::span<const Piece> pieces) {
  std::int64_t size = std::ssize(pieces.front().columns);
  if (pieces.size() == 1) return size;
  for (const Piece& piece : pieces.first(pieces.size() - 1)) {
    size = std::gcd(size, std::ssize(piece.columns));
  }
  return size % kSmallestGroup == 0 ? size : 0;
}

bool is_run(std::span<const std::int32_t> columns) {
  return std::ranges::adjacent_find(columns, [](auto a, auto b) { return b != a + 1; }) ==
         columns.end();
}

/// An empty table stays empty.
template <typename T>
std::vector<T> pick_groups(const std::vector<T>& table, std::int64_t groups,
                           std::span<const std::int64_t> picks) {
  std::vector<T> picked(table.size() / groups * picks.size());
  auto target = picked.begin();
  for (std::size_t start = 0; start < table.size(); start += groups) {
    for (const std::int64_t group : picks) *target++ = table[start + group];
  }
  return picked;
}

/// `fields` has room for a byte per code.
void pick_in_row(std::span<const std::uint8_t> row, int bits, std::span<const std::int32_t> picks,
                 std::uint8_t* fields, std::uint8_t* target) {
  if (bits == 8) {
    std::ranges::copy(row, fields);
    for (std::size_t i = 0; i < picks.size(); ++i) target[i] = fields[picks[i]];
    return;
  }
  for (std::size_t i = 0; i < row.size(); ++i) {
    const std::uint16_t pair = (row[i] | row[i] << 4) & 0x0F0F;
    std::memcpy(fields + 2 * i, &pair, sizeof(pair));
  }
  for (std::size_t i = 0; i < picks.size() / 2; ++i) {
    target[i] = fields[picks[2 * i]] | fields[picks[2 * i + 1]] << 4;
  }
  if (picks.size() % 2 != 0) target[picks.size() / 2] = fields[picks.back()];
}

}  // namespace

QuantizedWeight keep_columns(QuantizedWeight weight, std::int64_t rows, std::int64_t columns,
                             const ColumnCut& cut) {
  if (cut.order.empty() && cut.share.count == columns) return weight;
  const std::int64_t old_groups = weight.groups(columns);
  std::vector<Piece> pieces = pieces_of(cut, columns, weight.group_size);
  const std::int64_t common_size = common_group_size(pieces);
  const bool needs_padding = common_size == 0;
  weight.group_size = needs_padding ? kSmallestGroup : common_size;

  std::vector<std::int32_t> picks;
  std::vector<std::int64_t> groups;
  for (Piece& piece : pieces) {
    const std::size_t count = ceil_div(piece.columns.size(), weight.group_size);
    if (needs_padding) {
      piece.columns.resize(count * kSmallestGroup, 0);
      piece.inputs.resize(count * kSmallestGroup, kPaddingColumn);
    }
    groups.insert(groups.end(), count, piece.group);
    picks.insert(picks.end(), piece.columns.begin(), piece.columns.end());
    weight.permutation.insert(weight.permutation.end(), piece.inputs.begin(), piece.inputs.end());
  }
  if (is_run(weight.permutation)) weight.permutation.clear();
  weight.scales = pick_groups(weight.scales, old_groups, groups);
  weight.zero_points = pick_groups(weight.zero_points, old_groups, groups);
  if (weight.codes) {
    auto codes =
        std::make_unique_for_overwrite<std::uint8_t[]>(rows * weight.row_bytes(cut.share.count));
    pick_codes(weight.codes, weight.coding, rows, columns, picks, codes.get());
    weight.codes = {std::move(codes)};
  }
  return weight;
}

void pick_codes(const CodeRows& source, Coding coding, std::int64_t rows, std::int64_t columns,
                std::span<const std::int32_t> picks, std::uint8_t* target) {
  constexpr std::int64_t kBandBytes = 1 << 17;
  const int bits = bits_of(coding);
  const std::int64_t source_bytes = ceil_div(columns * bits, 8);
  const std::int64_t target_bytes = ceil_div(std::ssize(picks) * bits, 8);
  const bool takes_whole_bytes = is_run(picks) && picks.front() * bits % 8 == 0;
  const auto pick_band = [&](std::int64_t first, std::int64_t end) {
    std::vector<std::uint8_t> fields(columns + 1);
    for (std::int64_t row = first; row < end; ++row) {
      const std::span codes(source.at(row * source_bytes), source_bytes);
      if (takes_whole_bytes) {
        std::memmove(target + row * target_bytes, &codes[picks.front() * bits / 8], target_bytes);
      } else {
        pick_in_row(codes, bits, picks, fields.data(), target + row * target_bytes);
      }
    }
  };
  for_ranges_in_parallel(rows, ceil_div(kBandBytes, source_bytes), pick_band);
}

}  // namespace sailfin
