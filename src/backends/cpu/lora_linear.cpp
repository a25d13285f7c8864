// The adapters' terms come first, and the GEMM adds them before its activation.

#include <algorithm>
#include <cstdint>
#include <span>

#include "backends/cpu/operations.h"

namespace sailfin::cpu {
namespace {

/// So many columns of a slice's B stay in the first-level cache while a tile's rows pass.
constexpr std::int64_t kStripColumns = 256;

class Terms {
 public:
  Terms(const Processor& processor, Scratch& scratch, const LoraLinearArgs& args)
      : processor_(processor),
        args_(args),
        input_(args.linear.input.matrix()),
        width_(args.linear.weight->rows),
        shrunk_width_(std::int64_t{args.plan.counts->slices} * args.site.factors * kSliceRank),
        terms_(scratch.floats(input_.rows * (width_ + shrunk_width_))),
        shrunk_(terms_ + input_.rows * width_) {}

  /// [row][row of the weight]
  const float* compute() const {
    const LoraCounts& counts = *args_.plan.counts;
    const std::int64_t factors = args_.site.factors;
    processor_.pool.run(counts.adapted_tiles * factors, [&](std::int64_t task, int /*thread*/) {
      shrink(task / factors, task % factors);
    });
    const std::int64_t strips = ceil_div(width_, kStripColumns);
    processor_.pool.run(counts.tiles * strips, [&](std::int64_t task, int /*thread*/) {
      const std::int64_t first = task % strips * kStripColumns;
      expand(task / strips, first, std::min(first + kStripColumns, width_));
    });
    return terms_;
  }

 private:
  std::span<const std::int32_t> rows_of(std::int64_t tile) const {
    const std::int32_t* first = args_.plan.rows + tile * args_.plan.tile_rows;
    return {first, std::find(first, first + args_.plan.tile_rows, kNoRow)};
  }
  int slices_of(std::int64_t tile) const {
    const RowLora& lora = args_.plan.tiles[tile];
    return (lora.kinds & args_.site.kind) != 0 ? lora.slices : 0;
  }
  const float* values_of(std::int64_t tile, std::int64_t slice) const {
    const LoraSlots& slots = args_.slots;
    return static_cast<const float*>(slots.values) +
           (std::int64_t{args_.plan.tiles[tile].slot} * slots.slices + slice) * slots.slice_values;
  }
  float* shrunk_of(std::int64_t row, std::int64_t slice, std::int64_t factor) const {
    return shrunk_ + row * shrunk_width_ + (slice * args_.site.factors + factor) * kSliceRank;
  }

  void shrink(std::int64_t tile, std::int64_t factor) const {
    for (int slice = 0; slice < slices_of(tile); ++slice) {
      const float* a =
          values_of(tile, slice) + args_.site.offset + factor * kSliceRank * input_.columns;
      for (const std::int32_t row : rows_of(tile)) {
        processor_.kernels.shrink(a, row_of(input_, row), input_.columns,
                                  shrunk_of(row, slice, factor));
      }
    }
  }

  void expand(std::int64_t tile, std::int64_t first, std::int64_t end) const {
    for (const std::int32_t row : rows_of(tile)) {
      std::fill_n(terms_ + row * width_ + first, end - first, 0.0F);
    }
    for (const LoraBand& band : std::span(args_.site.bands).first(args_.site.band_count)) {
      const std::int64_t begin = std::max<std::int64_t>(first, band.first_row);
      const std::int64_t count = std::min<std::int64_t>(end, band.first_row + band.rows) - begin;
      for (int slice = 0; slice < slices_of(tile) && count > 0; ++slice) {
        for (std::int64_t factor = 0; factor < band.factors; ++factor) {
          const float* b = values_of(tile, slice) + band.offset + factor * kSliceRank * band.rows +
                           (begin - band.first_row);
          for (const std::int32_t row : rows_of(tile)) {
            processor_.kernels.expand(b, band.rows,
                                      shrunk_of(row, slice, band.first_factor + factor), count,
                                      terms_ + row * width_ + begin);
          }
        }
      }
    }
  }

  const Processor& processor_;
  const LoraLinearArgs& args_;
  Matrix input_;
  std::int64_t width_;
  std::int64_t shrunk_width_;
  float* terms_;
  /// input * A^T, as [row][slice][factor][kSliceRank].
  float* shrunk_;
};

}  // namespace

void lora_linear(const Processor& processor, Scratch& scratch, Scratch& terms,
                 const LoraLinearArgs& args) {
  if (args.linear.input.matrix().rows == 0) return;
  linear(processor, scratch, args.linear, Terms(processor, terms, args).compute());
}

}  // namespace sailfin::cpu
