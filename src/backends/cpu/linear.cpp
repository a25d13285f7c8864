#include <algorithm>
#include <cstdint>

#include "backends/cpu/operations.h"
#include "backends/cpu/packed_weight.h"

namespace sailfin::cpu {
namespace {

// A full block's tiles take about half of a second-level cache: 432 KiB with AVX-512.
constexpr std::int64_t kBlockTiles = 12;
constexpr std::int64_t kBlockDepth = 768;
// Enough that copying the input into tiles is a small part of a block's work.
constexpr std::int64_t kBlockPanels = 16;
// Less work than this is done before another thread could start on it.
constexpr std::int64_t kMinParallelProducts = 32768;

/// A grid of blocks: bands of rows by groups of panels.
struct Grid {
  std::int64_t band_rows = 0;
  std::int64_t bands = 0;
  std::int64_t groups = 0;
  std::int64_t depth = 0;
};

Grid choose_grid(const Processor& processor, std::int64_t rows, const PanelWeight& weight) {
  const std::int64_t tile_rows = processor.kernels.tile_rows;
  Grid grid;
  grid.band_rows = std::min(rows, even_part(ceil_div(rows, tile_rows), kBlockTiles) * tile_rows);
  grid.bands = ceil_div(rows, grid.band_rows);

  const bool is_small = rows * weight.rows * weight.columns < kMinParallelProducts;
  const std::int64_t sharers = is_small ? 1 : ceil_div(processor.pool.threads(), grid.bands);
  const std::int64_t panels = weight.panel_count();
  grid.groups = std::min(panels, round_up(ceil_div(panels, kBlockPanels), sharers));

  const std::int64_t most_depth = kBlockTiles * tile_rows * kBlockDepth / grid.band_rows;
  grid.depth = round_up(even_part(weight.code_columns, most_depth), kRunLength);
  return grid;
}

}  // namespace

void linear(const Processor& processor, Scratch& scratch, const LinearArgs& args,
            const float* terms) {
  const Matrix& input = args.input.matrix();
  const Matrix& output = args.output.matrix();
  const std::int64_t rows = input.rows;
  if (rows == 0) return;
  const auto& weight = static_cast<const PanelWeight&>(*args.weight);
  const Grid grid = choose_grid(processor, rows, weight);
  const std::int64_t tile_floats = grid.band_rows * grid.depth;
  const std::int64_t thread_floats = tile_floats + grid.band_rows * kBlockPanels * 2 * kMaxLanes;
  float* const memory = scratch.floats(thread_floats * processor.pool.threads());

  processor.pool.run(grid.bands * grid.groups, [&](std::int64_t block, int thread) {
    const std::int64_t first_row = block / grid.groups * grid.band_rows;
    const std::int64_t band_rows = std::min(grid.band_rows, rows - first_row);
    const std::int64_t group = block % grid.groups;
    float* const own = memory + thread * thread_floats;
    processor.kernels.multiply_block({
        .input = input.slice(first_row, band_rows),
        .output = output.slice(first_row, band_rows),
        .weight = &weight,
        .first_panel = weight.panel_count() * group / grid.groups,
        .end_panel = weight.panel_count() * (group + 1) / grid.groups,
        .depth = grid.depth,
        .tiles = own,
        .sums = own + tile_floats,
        .terms = terms == nullptr ? nullptr : terms + first_row * weight.rows,
    });
  });
}

}  // namespace sailfin::cpu
