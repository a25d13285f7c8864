#include "backends/cpu/quantized_panels.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "backends/cpu/kernels.h"
#include "ops/sampling.h"

namespace sailfin::cpu {
namespace {

/// kChunkColumns bytes of a row's codes.
using ChunkRow = std::array<std::uint64_t, kChunkColumns / sizeof(std::uint64_t)>;

constexpr std::uint64_t kEachByte = 0x0101'0101'0101'0101;

DType storage_for(ScaleType type) {
  if (type == ScaleType::kFloat32) return DType::kFloat32;
  return type == ScaleType::kFloat16 ? DType::kFloat16 : DType::kBFloat16;
}

void fill_random(const WeightSource& source, std::int64_t first_byte, ChunkRow& row) {
  for (std::size_t i = 0; i < row.size(); ++i) {
    row[i] = random_bits(source.random_seed, first_byte + i * sizeof(row[i]));
    if (source.quantized->coding != Coding::kE4M3) continue;
    // A NaN carries into the sign when one is added. It becomes a small number.
    const std::uint64_t nans = ((row[i] & 0x7F * kEachByte) + kEachByte) & 0x80 * kEachByte;
    row[i] ^= nans >> 1;
  }
}

/// Before, a byte holds two columns of one row. After, one column of both rows: the even column in
/// `first`, and the odd one in `second`.
void swap_nibbles(ChunkRow& first, ChunkRow& second) {
  for (std::size_t i = 0; i < first.size(); ++i) {
    const std::uint64_t change = ((first[i] >> 4) ^ second[i]) & 0x0F * kEachByte;
    first[i] ^= change << 4;
    second[i] ^= change;
  }
}

}  // namespace

QuantizedPanels::QuantizedPanels(const WeightSource& source, const Kernels& kernels, Arena& arena,
                                 ThreadPool& pool)
    : PanelWeight(source, kernels.lanes),
      coding(source.quantized->coding),
      group_size(source.quantized->group_size),
      scale_type(storage_for(source.quantized->scale_type)),
      permutation(source.quantized->permutation),
      groups_(source.quantized->groups(columns)),
      codes_(arena.allocate(panel_count() * code_bytes())),
      scales_(arena.allocate(panel_count() * groups_ * width() * size_of(scale_type))),
      zero_points_(source.quantized->zero_points.empty() ? 0 : panel_count() * groups_ * width()) {
  pool.run(panel_count(), [&](std::int64_t panel, int /*thread*/) {
    pack_codes(source, kernels, panel);
    pack_groups(*source.quantized, panel);
  });
}

void QuantizedPanels::pack_codes(const WeightSource& source, const Kernels& kernels,
                                 std::int64_t panel) {
  const QuantizedWeight& weight = *source.quantized;
  const std::int64_t row_bytes = weight.row_bytes(columns);
  std::array<ChunkRow, std::size_t{2} * kMaxLanes> chunk = {};
  for (std::int64_t done = 0; done < row_bytes; done += kChunkColumns) {
    const std::int64_t count = std::min(kChunkColumns, row_bytes - done);
    for (int lane = 0; lane < width(); ++lane) {
      const std::int64_t row = source_row(panel, lane);
      if (row >= rows) {
        chunk[lane] = {};
      } else if (weight.codes) {
        std::memcpy(chunk[lane].data(), weight.codes.at(row * row_bytes + done), count);
      } else {
        fill_random(source, row * row_bytes + done, chunk[lane]);
      }
    }
    for (int lane = 0; bits_of(coding) == 4 && lane < lanes(); ++lane) {
      swap_nibbles(chunk[lane], chunk[lanes() + lane]);
    }
    kernels.transpose_chunk(chunk.data(), DType::kFloat8, count,
                            codes_.get() + panel * code_bytes() + done * width());
  }
}

void QuantizedPanels::pack_groups(const QuantizedWeight& source, std::int64_t panel) {
  std::vector<float> wide(groups_ * width());
  const std::int64_t start = panel * groups_ * width();
  for (int lane = 0; lane < width(); ++lane) {
    const std::int64_t row = source_row(panel, lane);
    for (std::int64_t group = 0; row < rows && group < groups_; ++group) {
      const std::int64_t place = group * width() + lane;
      wide[place] = source.scales[row * groups_ + group];
      if (!zero_points_.empty()) {
        zero_points_[start + place] = source.zero_points[row * groups_ + group];
      }
    }
  }
  convert(wide.data(), DType::kFloat32, scales_.get() + start * size_of(scale_type), scale_type,
          wide.size());
}

}  // namespace sailfin::cpu
