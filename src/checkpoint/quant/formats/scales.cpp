#include "checkpoint/quant/formats/scales.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "checkpoint/sharding/sharding.h"
#include "core/parallel.h"

namespace sailfin {
namespace {

constexpr int kNanExponent = 255;

const std::array<float, kNanExponent + 1>& exponent_values() {
  static const auto kValues = [] {
    constexpr int kBias = 127;
    std::array<float, kNanExponent + 1> values = {};
    for (int i = 0; i < kNanExponent; ++i) values[i] = std::ldexp(1.F, i - kBias);
    values.back() = NAN;
    return values;
  }();
  return kValues;
}

const StoredTensor& take_scales(TensorReader& reader, const std::string& name,
                                const std::vector<Shape>& shapes, const Scheme& scheme) {
  if (scheme.is_nvfp4()) return reader.take(name, {"F8_E4M3"}, shapes);
  const StoredTensor* tensor = reader.find(name);
  const bool has_exponents = tensor != nullptr && (tensor->type == "F8_E8M0" ||
                                                   (scheme.is_mx() && !float_type_of(*tensor)));
  return has_exponents ? reader.take(name, {"U8", "F8_E8M0"}, shapes)
                       : reader.take_floats(name, shapes);
}

/// Part of a tensor whose rows are `width` long.
std::vector<float> read_block(const StoredTensor& tensor, std::int64_t width, const Range& rows,
                              const Range& columns) {
  const std::optional<DType> type =
      tensor.type == "F8_E4M3" ? DType::kFloat8 : float_type_of(tensor);
  const auto& powers = exponent_values();
  std::vector<float> block(rows.count * columns.count);
  const std::int64_t run = columns.count == width ? std::ssize(block) : columns.count;
  for (std::int64_t done = 0; done < std::ssize(block); done += run) {
    const std::int64_t first = (rows.first + done / run) * width + columns.first;
    if (type) {
      convert(&tensor.bytes[first * size_of(*type)], *type, &block[done], DType::kFloat32, run);
    } else {
      std::ranges::transform(tensor.bytes.subspan(first, run), &block[done],
                             [&](std::byte byte) { return powers[std::to_integer<int>(byte)]; });
    }
  }
  return block;
}

}  // namespace

void check_finite(TensorReader& reader, const std::string& name, std::span<const float> scales) {
  if (!std::ranges::all_of(scales, [](float scale) { return std::isfinite(scale); })) {
    reader.refuse(name, "has a scale that is not finite; quantize the model again");
  }
}

std::vector<float> read_scales(TensorReader& reader, const std::string& name, const Part& part) {
  std::vector<Shape> shapes = {{ceil_div(part.rows, part.scheme.block_rows), part.stored_groups()}};
  if (part.scheme.group_size == 0) shapes.insert(shapes.end(), {{part.rows}, {1}, {}});
  if (part.scheme.block_rows > 1) {
    // ModelOpt keeps a block's own two dimensions, and none at all for a single block.
    const Shape grid = shapes.front();
    shapes.push_back({grid[0], 1, grid[1], 1});
    if (grid == Shape{1, 1}) shapes.emplace_back();
  }
  return read_scales(reader, name, part, shapes);
}

std::vector<float> read_scales(TensorReader& reader, const std::string& name, const Part& part,
                               const std::vector<Shape>& shapes) {
  const StoredTensor& tensor = take_scales(reader, name, shapes, part.scheme);
  const bool is_single = tensor.shape.empty() || tensor.shape == Shape{1};
  const std::int64_t block_rows = is_single ? part.rows : part.scheme.block_rows;
  const KeptRows& rows = part.kept_rows;
  const Range covered = widened(rows.extent(), block_rows, part.rows);
  const Range blocks = {covered.first / block_rows, ceil_div(covered.count, block_rows)};
  const Range groups = part.kept_groups();
  std::vector<float> stored = read_block(tensor, part.stored_groups(), blocks, groups);
  check_finite(reader, name, stored);
  if (block_rows == 1 && rows.order.empty()) return stored;

  std::vector<float> scales(rows.size() * groups.count);
  for (std::int64_t row = 0; row < rows.size(); ++row) {
    const std::int64_t block = rows[row] / block_rows - blocks.first;
    std::copy_n(&stored[block * groups.count], groups.count, &scales[row * groups.count]);
  }
  return scales;
}

std::vector<float> read_transposed_scales(TensorReader& reader, const std::string& name,
                                          const Part& part) {
  constexpr std::int64_t kBandRows = 64;
  const StoredTensor& tensor =
      take_scales(reader, name, {{part.stored_groups(), part.rows}}, part.scheme);
  const KeptRows& rows = part.kept_rows;
  const Range extent = rows.extent();
  const Range groups = part.kept_groups();
  const std::vector<float> stored = read_block(tensor, part.rows, groups, extent);
  check_finite(reader, name, stored);
  std::vector<float> scales(rows.size() * groups.count);
  for_ranges_in_parallel(rows.size(), kBandRows, [&](std::int64_t first, std::int64_t end) {
    for (std::int64_t group = 0; group < groups.count; ++group) {
      for (std::int64_t row = first; row < end; ++row) {
        scales[row * groups.count + group] =
            stored[group * extent.count + rows[row] - extent.first];
      }
    }
  });
  return scales;
}

float read_divisor(TensorReader& reader, const std::string& name) {
  const float scale = reader.read_floats(name, {{1}, {}}).front();
  if (!std::isnormal(scale) || scale < 0) {
    reader.refuse(name, fmt::format("is {}, but it must be a positive number", scale));
  }
  return scale;
}

}  // namespace sailfin
