#include "checkpoint/sharding/row_cut.h"

#include <algorithm>
#include <cstring>
#include <utility>
#include <vector>

#include "core/parallel.h"

namespace sailfin {
namespace {

/// An empty table stays empty.
template <typename T>
void keep_rows_of(std::vector<T>& table, std::int64_t width, std::span<const std::int64_t> rows) {
  if (table.empty()) return;
  std::vector<T> kept(rows.size() * width);
  T* target = kept.data();
  for (const std::int64_t row : rows) target = std::copy_n(&table[row * width], width, target);
  table = std::move(kept);
}

}  // namespace

WeightPart keep_of_plain(const WeightPart& whole, std::int64_t width, const KeptRows& rows,
                         const Range& columns) {
  constexpr std::int64_t kBandBytes = 1 << 19;
  const std::int64_t size = size_of(whole.type);
  const auto start_of = [&](std::int64_t row) {
    return static_cast<const std::byte*>(whole.data) + (rows[row] * width + columns.first) * size;
  };
  if (rows.order.empty() && columns.count == width) {
    return {.data = start_of(0), .type = whole.type, .rows = rows.size()};
  }
  const std::int64_t row_bytes = columns.count * size;
  auto copy = std::make_unique_for_overwrite<std::byte[]>(rows.size() * row_bytes);
  const auto copy_band = [&](std::int64_t first, std::int64_t end) {
    for (std::int64_t row = first; row < end; ++row) {
      std::memcpy(&copy[row * row_bytes], start_of(row), row_bytes);
    }
  };
  for_ranges_in_parallel(rows.size(), ceil_div(kBandBytes, row_bytes), copy_band);
  return {.data = copy.get(), .type = whole.type, .rows = rows.size(), .owner = std::move(copy)};
}

void keep_rows(WeightSource& source, std::span<const KeptRows> parts) {
  std::vector<std::int64_t> rows;
  std::int64_t part_start = 0;
  for (std::size_t part = 0; part < parts.size(); ++part) {
    for (std::int64_t i = 0; i < parts[part].size(); ++i)
      rows.push_back(part_start + parts[part][i]);
    part_start += std::exchange(source.parts[part].rows, parts[part].size());
  }
  if (std::ssize(rows) == part_start && std::ranges::is_sorted(rows)) return;

  QuantizedWeight& weight = *source.quantized;
  const std::int64_t row_bytes = weight.row_bytes(source.columns);
  auto codes = std::make_unique_for_overwrite<std::uint8_t[]>(rows.size() * row_bytes);
  std::uint8_t* target = codes.get();
  for (const std::int64_t row : rows)
    target = std::copy_n(weight.codes.at(row * row_bytes), row_bytes, target);
  weight.codes = {std::move(codes)};
  keep_rows_of(weight.scales, weight.groups(source.columns), rows);
  keep_rows_of(weight.zero_points, weight.groups(source.columns), rows);
  keep_rows_of(source.bias, 1, rows);
}

}  // namespace sailfin
