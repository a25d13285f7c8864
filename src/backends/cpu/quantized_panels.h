#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "backends/cpu/packed_weight.h"

namespace sailfin::cpu {

/// A quantized weight, whose panels keep the codes, scales and zero points of their rows:
///
///     8-bit codes   [panel][column][first vector | second vector]
///     4-bit codes   [panel][column][lane], the first vector's in the low nibble
///     scales        [panel][group][first vector | second vector]
///     zero points   the same, if there are any
class QuantizedPanels final : public PanelWeight {
 public:
  QuantizedPanels(const WeightSource& source, const Kernels& kernels, Arena& arena,
                  ThreadPool& pool);

  const std::uint8_t* codes(std::int64_t panel) const {
    return reinterpret_cast<const std::uint8_t*>(codes_.get()) + panel * code_bytes();
  }
  const std::byte* scales(std::int64_t panel, std::int64_t group) const {
    return scales_.get() + (panel * groups_ + group) * width() * size_of(scale_type);
  }
  /// Null means the coding's default.
  const std::uint8_t* zero_points(std::int64_t panel, std::int64_t group) const {
    return zero_points_.empty() ? nullptr : &zero_points_[(panel * groups_ + group) * width()];
  }

  const Coding coding;
  const std::int64_t group_size;
  const DType scale_type;
  /// As QuantizedWeight::permutation.
  const std::vector<std::int32_t> permutation;

 private:
  std::int64_t column_bytes() const { return width() * bits_of(coding) / 8; }
  /// Nibbles are packed two columns at a time.
  std::int64_t code_bytes() const { return round_up(code_columns, 2) * column_bytes(); }
  void pack_codes(const WeightSource& source, const Kernels& kernels, std::int64_t panel);
  void pack_groups(const QuantizedWeight& source, std::int64_t panel);

  std::int64_t groups_;
  Buffer codes_;
  Buffer scales_;
  std::vector<std::uint8_t> zero_points_;
};

}  // namespace sailfin::cpu
