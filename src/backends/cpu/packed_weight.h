#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "backends/cpu/memory.h"
#include "backends/cpu/thread_pool.h"
#include "ops/weights.h"

namespace sailfin::cpu {

struct Kernels;

/// A weight in panels, each of which a kernel reads from start to end. A panel holds two vectors'
/// worth of rows: consecutive ones, or under SwiGLU gate rows and the up rows that match them.
/// Rows past the end are zero.
class PanelWeight : public Weight {
 public:
  std::int64_t panel_count() const { return ceil_div(outputs(), outputs_per_panel()); }
  int outputs_per_panel() const { return activation == ActivationFn::kNone ? width() : lanes_; }
  /// The two vectors' biases, or null.
  const float* panel_bias(std::int64_t index) const {
    return bias_.empty() ? nullptr : &bias_[index * width()];
  }

  /// Whether it is a QuantizedPanels rather than a PackedWeight.
  const bool is_quantized;

 protected:
  PanelWeight(const WeightSource& source, int lanes);

  int lanes() const { return lanes_; }
  int width() const { return 2 * lanes_; }
  /// The row of the source that a lane of the two vectors holds; `rows` or more for padding.
  std::int64_t source_row(std::int64_t panel, int lane) const;

 private:
  int lanes_;
  std::vector<float> bias_;
};

/// An unquantized weight:
///
///     [panel][column][first vector | second vector]
///
/// In bfloat16 the vectors' lanes alternate, so that one load, a shift and a mask widen both.
class PackedWeight final : public PanelWeight {
 public:
  PackedWeight(const WeightSource& source, const Kernels& kernels, Arena& arena, ThreadPool& pool);

  const std::byte* panel(std::int64_t index) const { return data_.get() + index * panel_bytes(); }

  /// For a weight without an activation.
  void read_row(std::int64_t row, float* target) const;

 private:
  std::size_t panel_bytes() const { return columns * width() * size_of(type); }
  /// Where a lane lies among the values of one column.
  int place_of(int lane) const;

  template <typename Bits>
  void pack_panel(const WeightSource& source, const Kernels& kernels, std::int64_t index);
  template <typename Bits>
  void unpack_row(std::int64_t row, float* target) const;

  Buffer data_;
};

}  // namespace sailfin::cpu
