// One block of a linear layer. For each slice of the depth, the input is copied into tiles that
// fit the second-level cache, and each panel is then read from memory once and passes all tiles:
//
//     for slice:  for panel:  for tile:  sums[panel][tile] += tile * panel
//
// After the last slice come the bias and the activation. An input of very few rows passes several
// panels at once. A quantized panel is dequantized in registers for such an input, and otherwise a
// stretch at a time into the first-level cache.

#if defined(SAILFIN_CPU_LINEAR_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef SAILFIN_CPU_LINEAR_INL_H
#undef SAILFIN_CPU_LINEAR_INL_H
#else
#define SAILFIN_CPU_LINEAR_INL_H
#endif

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <type_traits>

#include "backends/cpu/simd/codes-inl.h"
#include "backends/cpu/simd/tile-inl.h"

HWY_BEFORE_NAMESPACE();
namespace sailfin::cpu::HWY_NAMESPACE {

inline constexpr int kMostStrandRows = kTileRows / 3;

/// Widens one column of a panel, and prefetches as many bytes from `ahead`.
template <typename T>
HWY_INLINE void load_column(const T* column, const std::byte* ahead, Vector& first,
                            Vector& second) {
  if constexpr (std::is_same_v<T, hwy::bfloat16_t>) {
    constexpr std::uint32_t kHighHalf = 0xFFFF'0000;
    const auto pairs = hn::LoadU(Words(), reinterpret_cast<const std::uint32_t*>(column));
    first = hn::BitCast(Floats(), hn::ShiftLeft<16>(pairs));
    second = hn::BitCast(Floats(), hn::And(pairs, hn::Set(Words(), kHighHalf)));
  } else {
    first = load(column);
    second = load(column + kLanes);
  }
  prefetch_to_second_level(ahead);
  if constexpr (kPanelWidth * sizeof(T) > kCacheLine) prefetch_to_second_level(ahead + kCacheLine);
}

/// Walks down a PackedWeight's panel, and meanwhile prefetches from `ahead`.
template <typename T>
struct PanelSource {
  const T* column;
  const std::byte* ahead;
  std::size_t ahead_step;

  HWY_INLINE void seek(std::int64_t /*k*/) {}

  HWY_INLINE void next(Vector& first, Vector& second) {
    load_column(column, ahead, first, second);
    column += kPanelWidth;
    ahead += ahead_step;
  }
};

/// Walks down columns that are in the first-level cache, where a prefetch costs a tenth of the
/// time.
struct CachedSource {
  const float* column;

  HWY_INLINE void seek(std::int64_t /*k*/) {}

  HWY_INLINE void next(Vector& first, Vector& second) {
    first = load(column);
    second = load(column + kLanes);
    column += kPanelWidth;
  }
};

/// Walks down a panel and prefetches just ahead of itself, which takes a single register.
template <typename T>
struct StrandSource {
  // More strands are no faster, and two are no faster than one.
  static constexpr int kMostStrands = 4;
  static constexpr std::size_t kDistance = 1024;

  StrandSource() = default;
  StrandSource(const PanelWeight& weight, std::int64_t panel)
      : column(reinterpret_cast<const T*>(static_cast<const PackedWeight&>(weight).panel(panel))) {}

  const T* column = nullptr;

  HWY_INLINE void seek(std::int64_t /*k*/) {}

  HWY_INLINE void next(Vector& first, Vector& second) {
    load_column(column, reinterpret_cast<const std::byte*>(column) + kDistance, first, second);
    column += kPanelWidth;
  }
};

/// The columns of the input that the tiles hold at one time.
struct Slice {
  std::int64_t first_column;
  std::int64_t columns;
  int tile_rows;
};

inline void copy_to_tiles(const LinearBlock& block, const Slice& slice) {
  std::span<const std::int32_t> permutation;
  if (block.weight->is_quantized) {
    permutation = static_cast<const QuantizedPanels*>(block.weight)->permutation;
  }
  for (std::int64_t row = 0; row < block.input.rows; ++row) {
    const int row_in_tile = row % slice.tile_rows;
    const std::int64_t first_row = row - row_in_tile;
    const int rows = std::min<std::int64_t>(slice.tile_rows, block.input.rows - first_row);
    const auto* source = static_cast<const float*>(block.input.slice(row, 1).data);
    float* const tile = block.tiles + first_row * block.depth;
    if (permutation.empty()) {
      copy_to_tile(source + slice.first_column, slice.columns, rows, row_in_tile, tile);
      continue;
    }
    for (std::int64_t k = 0; k < slice.columns; ++k) {
      const std::int32_t column = permutation[slice.first_column + k];
      tile[tile_index(rows, row_in_tile, k)] = column == kPaddingColumn ? 0 : source[column];
    }
  }
}

/// Unlike Highway's Min and Max, these keep NaN on every processor.
HWY_INLINE Vector at_most(Vector x, Vector limit) {
  return hn::IfThenElse(hn::Gt(x, limit), limit, x);
}
HWY_INLINE Vector at_least(Vector x, Vector limit) {
  return hn::IfThenElse(hn::Lt(x, limit), limit, x);
}

HWY_INLINE Vector apply_gating(const Gating& gating, Vector gate, Vector up) {
  gate = at_most(gate, splat(gating.limit));
  up = at_least(at_most(up, splat(gating.limit)), splat(-gating.limit));
  const Vector slope = hn::MulAdd(hn::Mul(gate, splat(gating.cubic)), gate, splat(gating.alpha));
  const Vector logit = hn::Mul(gate, slope);
  const Vector decay = exp_of_nonpositive(hn::Neg(hn::Abs(logit)));
  const Vector numerator = hn::IfThenElse(hn::Lt(logit, splat(0)), hn::Mul(gate, decay), gate);
  return hn::Mul(hn::Div(numerator, hn::Add(splat(1), decay)),
                 hn::Add(up, splat(gating.up_offset)));
}

inline void gate_values(const Gating& gating, const float* values, std::int64_t count,
                        float* gates) {
  for (std::int64_t i = 0; i < count; i += kLanes) {
    const std::int64_t left = count - i;
    store_up_to(apply_gating(gating, load_up_to(gates + i, left), load_up_to(values + i, left)),
                gates + i, left);
  }
}

inline void write_outputs(const LinearBlock& block, std::int64_t panel, const float* sums,
                          std::int64_t first_row, std::int64_t rows) {
  const PanelWeight& weight = *block.weight;
  const Matrix output = block.output.slice(first_row, rows);
  const float* const all_terms = block.terms;
  const std::int64_t first_output = panel * weight.outputs_per_panel();
  const std::int64_t room = output.columns - first_output;
  const float* bias = weight.panel_bias(panel);
  const Vector first_bias = bias != nullptr ? load(bias) : splat(0);
  const Vector second_bias = bias != nullptr ? load(bias + kLanes) : splat(0);
  for (std::int64_t row = 0; row < output.rows; ++row, sums += kPanelWidth) {
    float* target = static_cast<float*>(output.data) + row * output.columns + first_output;
    Vector first = hn::Add(load(sums), first_bias);
    Vector second = hn::Add(load(sums + kLanes), second_bias);
    if (all_terms != nullptr) {
      // Lanes past the end of a row are loaded, and never stored.
      const float* terms = all_terms + (first_row + row) * weight.rows + first_output;
      const bool is_gated = weight.activation == ActivationFn::kSwiGlu;
      first = hn::Add(first, load(terms));
      second = hn::Add(second, load(terms + (is_gated ? output.columns : kLanes)));
    }
    if (weight.activation == ActivationFn::kSwiGlu) {
      store_up_to(apply_gating(weight.gating, first, second), target, room);
    } else {
      store_up_to(first, target, room);
      store_up_to(second, target + kLanes, room - kLanes);
    }
  }
}

/// A lone tile is bound by memory, and prefetches just ahead of itself. Several tiles each
/// prefetch a share of the next panel, so that memory stays busy throughout.
template <typename T>
PanelSource<T> panel_source(const LinearBlock& block, const Slice& slice, std::int64_t panel,
                            std::int64_t tile) {
  constexpr std::size_t kColumnBytes = kPanelWidth * sizeof(T);
  constexpr std::size_t kStreamingDistance = 4096;
  const std::size_t offset = slice.first_column * kColumnBytes;
  const auto& weight = static_cast<const PackedWeight&>(*block.weight);
  const std::byte* start = weight.panel(panel) + offset;
  const T* column = reinterpret_cast<const T*>(start);
  const std::size_t tiles = ceil_div(block.input.rows, slice.tile_rows);
  if (tiles == 1 || panel + 1 == block.end_panel) {
    return {column, start + kStreamingDistance, tile == 0 ? kColumnBytes : 0};
  }
  const std::size_t step = ceil_div(kColumnBytes, tiles);
  const std::size_t share = kColumnBytes * slice.columns / tiles;
  return {column, weight.panel(panel + 1) + offset + tile * share, step};
}

template <typename T>
void multiply_panel(const LinearBlock& block, const Slice& slice, std::int64_t panel) {
  const bool is_first = slice.first_column == 0;
  const bool is_last = slice.first_column + slice.columns == block.weight->code_columns;
  for (std::int64_t row = 0, tile = 0; row < block.input.rows; row += slice.tile_rows, ++tile) {
    const int rows = std::min<std::int64_t>(slice.tile_rows, block.input.rows - row);
    // Sums that need not wait for another slice all use one place, which stays in the cache.
    const std::int64_t place =
        is_first && is_last ? 0 : (panel - block.first_panel) * block.input.rows + row;
    float* sums = block.sums + place * kPanelWidth;
    multiply_tile({.tile = block.tiles + row * block.depth,
                   .rows = rows,
                   .end = slice.columns,
                   .first_sums = sums,
                   .second_sums = sums + kLanes,
                   .sums_stride = kPanelWidth,
                   .resumes = !is_first},
                  panel_source<T>(block, slice, panel, tile));
    if (is_last) write_outputs(block, panel, sums, row, rows);
  }
}

template <Coding kCoding>
void multiply_quantized_panel(const LinearBlock& block, const Slice& slice, std::int64_t panel) {
  constexpr std::int64_t kStretch = 4096 / kPanelWidth;
  alignas(kCacheLine) float values[kStretch * kPanelWidth];
  float* const panel_sums =
      block.sums + (panel - block.first_panel) * block.input.rows * kPanelWidth;
  for (std::int64_t begin = 0; begin < slice.columns; begin += kStretch) {
    const std::int64_t end = std::min(begin + kStretch, slice.columns);
    dequantize_columns<kCoding>(*block.weight, panel, slice.first_column + begin, end - begin,
                                values);
    for (std::int64_t row = 0; row < block.input.rows; row += slice.tile_rows) {
      const int rows = std::min<std::int64_t>(slice.tile_rows, block.input.rows - row);
      float* sums = panel_sums + row * kPanelWidth;
      multiply_tile({.tile = block.tiles + row * block.depth,
                     .rows = rows,
                     .begin = begin,
                     .end = end,
                     .first_sums = sums,
                     .second_sums = sums + kLanes,
                     .sums_stride = kPanelWidth,
                     .resumes = slice.first_column + begin > 0},
                    CachedSource{values});
    }
  }
  if (slice.first_column + slice.columns == block.weight->code_columns) {
    write_outputs(block, panel, panel_sums, 0, block.output.rows);
  }
}

/// For an input so short that the registers hold the sums of several panels. The block's panels
/// are cut into strands that are read side by side, because a core draws more from memory
/// through several streams than through one.
template <typename Source, int kRows = kMostStrandRows>
void multiply_strands(const LinearBlock& block) {
  if constexpr (kRows > 1) {
    if (block.input.rows < kRows) return multiply_strands<Source, kRows - 1>(block);
  }
  constexpr int kStrands = std::min(kTileRows / kRows, Source::kMostStrands);
  const std::int64_t length = ceil_div(block.end_panel - block.first_panel, kStrands);
  for (std::int64_t step = 0; step < length; ++step) {
    std::array<std::int64_t, kStrands> panels;
    std::array<Source, kStrands> sources;
    for (int strand = 0; strand < kStrands; ++strand) {
      // A strand that has run out repeats the last panel.
      panels[strand] = std::min(block.first_panel + strand * length + step, block.end_panel - 1);
      sources[strand] = Source(*block.weight, panels[strand]);
    }
    multiply_rows<kRows>({.tile = block.tiles,
                          .end = block.weight->code_columns,
                          .first_sums = block.sums,
                          .second_sums = block.sums + kLanes,
                          .sums_stride = kPanelWidth},
                         sources);
    for (int strand = 0; strand < kStrands; ++strand) {
      write_outputs(block, panels[strand], block.sums + kPanelWidth * strand * kRows, 0,
                    block.output.rows);
    }
  }
}

template <typename Source, auto kMultiplyPanel>
void multiply_block_with(const LinearBlock& block) {
  const int tile_rows = even_part(block.input.rows, kTileRows);
  for (std::int64_t column = 0; column < block.weight->code_columns; column += block.depth) {
    const Slice slice = {column, std::min(block.depth, block.weight->code_columns - column),
                         tile_rows};
    copy_to_tiles(block, slice);
    if (block.input.rows <= kMostStrandRows && slice.columns == block.weight->code_columns) {
      return multiply_strands<Source>(block);
    }
    for (std::int64_t panel = block.first_panel; panel < block.end_panel; ++panel) {
      kMultiplyPanel(block, slice, panel);
    }
  }
}

template <typename T>
void multiply_block_of(const LinearBlock& block) {
  multiply_block_with<StrandSource<T>, multiply_panel<T>>(block);
}

template <Coding kCoding>
void multiply_quantized_block(const LinearBlock& block) {
  multiply_block_with<CodeSource<kCoding>, multiply_quantized_panel<kCoding>>(block);
}

inline void multiply_block(const LinearBlock& block) {
  if (block.weight->is_quantized) {
    switch (static_cast<const QuantizedPanels*>(block.weight)->coding) {
      case Coding::kInt4:
        return multiply_quantized_block<Coding::kInt4>(block);
      case Coding::kInt8:
        return multiply_quantized_block<Coding::kInt8>(block);
      case Coding::kE4M3:
        return multiply_quantized_block<Coding::kE4M3>(block);
      case Coding::kE2M1:
        return multiply_quantized_block<Coding::kE2M1>(block);
    }
  }
  const DType type = block.weight->type;
  const auto multiply = type == DType::kFloat32   ? multiply_block_of<float>
                        : type == DType::kFloat16 ? multiply_block_of<hwy::float16_t>
                                                  : multiply_block_of<hwy::bfloat16_t>;
  multiply(block);
}

}  // namespace sailfin::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
