#include "checkpoint/formats/floats.h"

#include <atomic>
#include <cstring>

#include "checkpoint/formats/scales.h"
#include "core/parallel.h"

namespace sailfin {
namespace {

/// NaN is the one magnitude that carries into the sign when one is added.
bool has_nan(std::span<const std::uint8_t> codes) {
  constexpr std::uint64_t kOnes = 0x0101'0101'0101'0101;
  constexpr std::uint64_t kMagnitudes = 0x7F * kOnes;
  std::uint64_t carries = 0;
  std::size_t done = 0;
  for (std::uint64_t word = 0; done + sizeof(word) <= codes.size(); done += sizeof(word)) {
    std::memcpy(&word, &codes[done], sizeof(word));
    carries |= (word & kMagnitudes) + kOnes;
  }
  for (const std::uint8_t code : codes.subspan(done)) carries |= (code & kMagnitudes) + 1;
  return (carries & ~kMagnitudes) != 0;
}

void read_codes(TensorReader& reader, const Part& part) {
  constexpr std::int64_t kChunkBytes = 1 << 18;
  const std::string name = part.module + ".weight";
  const bool is_fp8 = part.scheme.coding == Coding::kE4M3;
  const KeptRows& rows = part.kept_rows;
  const Range bytes = part.kept_bytes();
  const std::int64_t stored_bytes = part.weight.row_bytes(part.columns);
  const StoredTensor& tensor =
      reader.take(name, {is_fp8 ? "F8_E4M3" : "U8"}, {{part.rows, stored_bytes}}, rows.extent());
  std::atomic<bool> found_nan = false;
  const auto read_band = [&](std::int64_t first, std::int64_t end) {
    for (std::int64_t row = first; row < end; ++row) {
      const std::span codes = part.codes.subspan(row * bytes.count, bytes.count);
      std::memcpy(codes.data(), &tensor.bytes[rows[row] * stored_bytes + bytes.first], bytes.count);
      if (is_fp8 && has_nan(codes)) found_nan = true;
    }
  };
  for_ranges_in_parallel(rows.size(), ceil_div(kChunkBytes, bytes.count), read_band);
  if (found_nan) reader.refuse(name, "holds a NaN; quantize the model again");
}

}  // namespace

void read_float_part(TensorReader& reader, Part& part) {
  read_codes(reader, part);
  const std::string inverse = part.module + ".weight_scale_inv";
  part.weight.scales = read_scales(
      reader, reader.find(inverse) != nullptr ? inverse : part.module + ".weight_scale", part);
  if (part.scheme.input == InputScheme::kFp8Static) {
    part.weight.input_scale = read_divisor(reader, part.module + ".input_scale");
  }
}

Scheme read_fp8_blocks(const Config& settings, std::string_view key) {
  const Shape square = {kFp8Block, kFp8Block};
  // Old versions of compressed-tensors wrote a string.
  const bool is_old_square = settings.is_text(key) && settings.text(key) == "128x128";
  const Shape block = is_old_square ? square : settings.integers(key).value_or(Shape());
  if (block != square && block != Shape{1, kMxGroup}) {
    settings.refuse(key, "only [128, 128] and [1, 32] are supported");
  }
  return dynamic_fp8(block[0], block[1]);
}

}  // namespace sailfin
