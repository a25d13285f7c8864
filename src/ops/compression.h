#pragma once

#include <cstddef>
#include <cstdint>
#include <limits>

namespace sailfin {

enum class Codec : std::uint8_t {
  kOff,
  /// Values travel in 16 bits, which loses something only by Compression::casts_to_float16.
  kPlain,
  kFp8,
  kInt6,
  kInt4,
};

/// How the large all-reduces within a host are made smaller.
///
/// Each rank encodes its values. One rank decodes them all, its own too, adds them in the order of
/// the ranks and encodes the sum, which all decode. A 16-bit scale serves 32 adjacent values of a
/// row.
struct Compression {
  Codec codec = Codec::kOff;
  /// Whether a bfloat16 model's values and scales travel as float16, which is finer but saturates
  /// at 65504. Otherwise scales have the model's type, or bfloat16 for float32.
  bool casts_to_float16 = true;
  // Of a whole message, counted at two bytes a value.
  std::size_t min_bytes = std::size_t{1} << 20;
  std::size_t max_bytes = std::numeric_limits<std::size_t>::max();

  bool applies_to(std::int64_t rows, std::int64_t columns) const {
    const std::size_t bytes = std::size_t{2} * rows * columns;
    return codec != Codec::kOff && bytes >= min_bytes && bytes <= max_bytes;
  }
};

}  // namespace sailfin
