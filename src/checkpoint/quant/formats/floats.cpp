#include "checkpoint/quant/formats/floats.h"

#include <fmt/core.h>

#include <atomic>
#include <cstring>

#include "checkpoint/quant/formats/scales.h"
#include "core/parallel.h"

namespace sailfin {
namespace {

constexpr std::string_view kNanFault = "holds a NaN; quantize the model again";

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

void apply_tensor_scale(TensorReader& reader, Part& part, const FloatLayout& layout) {
  const std::string name = fmt::format("{}.{}", part.module, layout.tensor_scale);
  const float whole = read_divisor(reader, name);
  for (float& scale : part.weight.scales) {
    scale = layout.tensor_scale_divides ? scale / whole : scale * whole;
  }
  check_finite(reader, name, part.weight.scales);
  reader.skip(fmt::format("{}.{}", part.module, layout.input_scale));
}

}  // namespace

void read_codes(TensorReader& reader, const std::string& name, Part& part, const Shape& shape) {
  constexpr std::int64_t kChunkBytes = 1 << 18;
  const bool is_fp8 = part.scheme.coding == Coding::kE4M3;
  const KeptRows& rows = part.kept_rows;
  const Range bytes = part.kept_bytes();
  const std::int64_t stored_bytes = part.weight.row_bytes(part.columns);
  const std::int64_t pieces = stored_bytes / shape.back();
  const Range wanted = {rows.extent().first * pieces, rows.extent().count * pieces};
  const StoredTensor& tensor = reader.take(name, {is_fp8 ? "F8_E4M3" : "U8"}, {shape}, wanted);
  if (rows.order.empty() && bytes.count == stored_bytes) {
    const auto* all = reinterpret_cast<const std::uint8_t*>(tensor.bytes.data());
    part.stored_codes = all + rows.run.first * stored_bytes;
    if (is_fp8) reader.search(name, {part.stored_codes, part.codes.size()}, has_nan, kNanFault);
    return;
  }
  std::atomic<bool> found_nan = false;
  const auto read_band = [&](std::int64_t first, std::int64_t end) {
    for (std::int64_t row = first; row < end; ++row) {
      const std::span codes = part.codes.subspan(row * bytes.count, bytes.count);
      std::memcpy(codes.data(), &tensor.bytes[rows[row] * stored_bytes + bytes.first], bytes.count);
      if (is_fp8 && has_nan(codes)) found_nan = true;
    }
  };
  for_ranges_in_parallel(rows.size(), ceil_div(kChunkBytes, bytes.count), read_band);
  if (found_nan) reader.refuse(name, kNanFault);
}

void read_float_part(TensorReader& reader, Part& part, const FloatLayout& layout) {
  read_codes(reader, fmt::format("{}.{}", part.module, layout.codes), part,
             {part.rows, part.weight.row_bytes(part.columns)});
  const std::string inverse = part.module + ".weight_scale_inv";
  const std::string name = layout.scales_divide || reader.find(inverse) != nullptr
                               ? inverse
                               : part.module + ".weight_scale";
  part.weight.scales = read_scales(reader, name, part);
  if (layout.scales_divide) {
    for (float& scale : part.weight.scales) scale = 1 / scale;
    check_finite(reader, name, part.weight.scales);
  }
  if (part.scheme.is_nvfp4()) apply_tensor_scale(reader, part, layout);
  if (part.scheme.input == InputScheme::kFp8Static) {
    part.weight.input_scale = read_divisor(reader, part.module + ".input_scale");
  }
}

Scheme read_fp8_blocks(const Config& settings, std::string_view key) {
  const Shape square = {kFp8Block, kFp8Block};
  // Old versions of compressed-tensors wrote a string.
  const bool is_old_square = settings.is_text(key) && settings.text(key) == "128x128";
  const Shape block = is_old_square ? square : settings.integers(key).value_or(Shape());
  if (block.size() != 2 || block[0] < 1 || block[1] < 1 || block[1] % kSmallestGroup != 0) {
    settings.refuse(key, "it must be [rows, columns], with a multiple of 16 columns");
  }
  return dynamic_fp8(block[0], block[1]);
}

void check_values(const Config& values) {
  values.refuse_other_keys(
      {"actorder block_structure dynamic group_size num_bits strategy symmetric type",
       // The tensors have their own types, and observers only calibrate.
       "observer observer_kwargs scale_dtype zp_dtype"});
}

void check_fp8_values(const Config& values) {
  check_values(values);
  if (values.text("type") != "float") values.refuse("type", "only float is supported here");
  if (values.integer("num_bits").value_or(8) != 8) {
    values.refuse("num_bits", "floats are supported only with 8, or as MXFP4 or NVFP4");
  }
  if (values.flag("symmetric") == false) {
    values.refuse("symmetric", "FP8 is supported only if it is");
  }
}

}  // namespace sailfin
