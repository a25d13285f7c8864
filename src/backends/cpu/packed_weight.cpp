#include "backends/cpu/packed_weight.h"

#include <algorithm>
#include <array>
#include <span>

#include "backends/cpu/kernels.h"
#include "core/math.h"
#include "ops/sampling.h"

namespace sailfin::cpu {
namespace {

void fill_random(const WeightSource& source, std::int64_t first_index, std::int64_t count,
                 void* target) {
  std::array<float, kChunkColumns> values;
  for (std::int64_t i = 0; i < count; ++i) {
    const auto bits = static_cast<std::int32_t>(random_bits(source.random_seed, first_index + i));
    values[i] = static_cast<float>(bits) * 0x1p-31F * source.random_bound;
  }
  convert(values.data(), DType::kFloat32, target, source.type, count);
}

/// Gives part of a row of the stack in the type that is kept, or zeros past the last row.
template <typename Bits>
void read_source(const WeightSource& source, std::int64_t row, std::int64_t first_column,
                 std::span<Bits> target) {
  std::int64_t row_in_part = row;
  for (const WeightPart& part : source.parts) {
    if (row_in_part >= part.rows) {
      row_in_part -= part.rows;
      continue;
    }
    if (part.data == nullptr) {
      fill_random(source, row * source.columns + first_column, target.size(), target.data());
    } else {
      const std::size_t offset = (row_in_part * source.columns + first_column) * size_of(part.type);
      convert(static_cast<const std::byte*>(part.data) + offset, part.type, target.data(),
              source.type, target.size());
    }
    return;
  }
  std::ranges::fill(target, 0);
}

}  // namespace

PanelWeight::PanelWeight(const WeightSource& source, int lanes)
    : Weight(source), is_quantized(source.quantized.has_value()), lanes_(lanes) {
  if (source.bias.empty()) return;
  for (std::int64_t index = 0; index < panel_count(); ++index) {
    for (int lane = 0; lane < width(); ++lane) {
      const std::int64_t row = source_row(index, lane);
      bias_.push_back(row < rows ? source.bias[row] : 0);
    }
  }
}

std::int64_t PanelWeight::source_row(std::int64_t panel, int lane) const {
  if (activation == ActivationFn::kNone) return panel * width() + lane;
  const std::int64_t output = panel * lanes_ + lane % lanes_;
  return output < outputs() ? lane / lanes_ * outputs() + output : rows;
}

PackedWeight::PackedWeight(const WeightSource& source, const Kernels& kernels, Arena& arena,
                           ThreadPool& pool)
    : PanelWeight(source, kernels.lanes), data_(arena.allocate(panel_count() * panel_bytes())) {
  pool.run(panel_count(), [&](std::int64_t index, int /*thread*/) {
    if (type == DType::kFloat32) {
      pack_panel<std::uint32_t>(source, kernels, index);
    } else {
      pack_panel<std::uint16_t>(source, kernels, index);
    }
  });
}

int PackedWeight::place_of(int lane) const {
  return type == DType::kBFloat16 ? lane % lanes() * 2 + lane / lanes() : lane;
}

template <typename Bits>
void PackedWeight::pack_panel(const WeightSource& source, const Kernels& kernels,
                              std::int64_t index) {
  Bits* const values = reinterpret_cast<Bits*>(data_.get() + index * panel_bytes());
  std::array<Bits, kChunkColumns * 2 * kMaxLanes> chunk;
  for (std::int64_t column = 0; column < columns; column += kChunkColumns) {
    const std::int64_t count = std::min(kChunkColumns, columns - column);
    for (int lane = 0; lane < width(); ++lane) {
      read_source(source, source_row(index, lane), column,
                  std::span(&chunk[place_of(lane) * kChunkColumns], count));
    }
    kernels.transpose_chunk(chunk.data(), type, count, values + column * width());
  }
}

template <typename Bits>
void PackedWeight::unpack_row(std::int64_t row, float* target) const {
  const Bits* values =
      reinterpret_cast<const Bits*>(panel(row / width())) + place_of(row % width());
  std::array<Bits, kChunkColumns> chunk;
  for (std::int64_t column = 0; column < columns; column += kChunkColumns) {
    const std::int64_t count = std::min(kChunkColumns, columns - column);
    for (std::int64_t i = 0; i < count; ++i) chunk[i] = values[(column + i) * width()];
    convert(chunk.data(), type, target + column, DType::kFloat32, count);
  }
}

void PackedWeight::read_row(std::int64_t row, float* target) const {
  if (type == DType::kFloat32) {
    unpack_row<std::uint32_t>(row, target);
  } else {
    unpack_row<std::uint16_t>(row, target);
  }
}

}  // namespace sailfin::cpu
