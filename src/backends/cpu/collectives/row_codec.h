#pragma once

#include <cstddef>
#include <cstdint>

#include "core/dtype.h"
#include "ops/compression.h"

namespace sailfin::cpu {

/// The form in which the values of a row travel. With Codec::kOff that is float32.
///
/// Quantized values come in blocks: a 16-bit scale, then 32 codes, the first in the lowest bits.
/// A row's last block is padded. A block with a NaN decodes to nothing else.
class RowCodec {
 public:
  static constexpr int kBlockValues = 32;

  RowCodec() = default;
  RowCodec(const Compression& compression, DType model_type);

  /// Also where the value with this index starts, if it is the first of a block.
  std::size_t bytes_of(std::int64_t count) const;
  void encode(const float* values, std::int64_t count, std::byte* target) const;
  void decode(const std::byte* source, std::int64_t count, float* values) const;

 private:
  bool has_scales() const { return codec_ != Codec::kOff && codec_ != Codec::kPlain; }

  Codec codec_ = Codec::kOff;
  /// Of the scales, or of the values if there are none.
  DType type_ = DType::kFloat32;
};

}  // namespace sailfin::cpu
