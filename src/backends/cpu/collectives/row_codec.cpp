#include "backends/cpu/collectives/row_codec.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "core/math.h"

namespace sailfin::cpu {
namespace {

using Block = std::array<float, RowCodec::kBlockValues>;

constexpr std::size_t kScaleBytes = 2;
constexpr float kLargestFloat16 = 65504;
/// So many codes fill whole bytes, and fit in a word.
constexpr int kCodesPerWord = 8;

int bits_of(Codec codec) {
  if (codec == Codec::kFp8) return 8;
  return codec == Codec::kInt6 ? 6 : 4;
}

/// The first value of the largest magnitude, or a NaN.
float peak_of(const Block& block) {
  float peak = 0;
  for (const float value : block) {
    if (std::isnan(value)) return value;
    if (std::abs(value) > std::abs(peak)) peak = value;
  }
  return peak;
}

void pack_integers(const Block& block, int bits, std::byte* target) {
  // The last bit of this is worth one, so adding it rounds to a whole number.
  constexpr float kRounder = 0x1.8p23F;
  const int zero = 1 << (bits - 1);
  for (int first = 0; first < RowCodec::kBlockValues; first += kCodesPerWord, target += bits) {
    std::uint64_t word = 0;
    for (int i = 0; i < kCodesPerWord; ++i) {
      // In this order, the bounds replace a NaN.
      const float value = std::min<float>(zero - 1, std::max<float>(-zero, block[first + i]));
      const int code = static_cast<int>(value + kRounder - kRounder) + zero;
      word |= static_cast<std::uint64_t>(code) << (i * bits);
    }
    for (int i = 0; i < bits; ++i) target[i] = static_cast<std::byte>(word >> (8 * i));
  }
}

void unpack_integers(const std::byte* source, int bits, Block& block) {
  const int zero = 1 << (bits - 1);
  for (int first = 0; first < RowCodec::kBlockValues; first += kCodesPerWord, source += bits) {
    std::uint64_t word = 0;
    for (int i = 0; i < bits; ++i) word |= static_cast<std::uint64_t>(source[i]) << (8 * i);
    for (int i = 0; i < kCodesPerWord; ++i) {
      block[first + i] = static_cast<int>(word >> (i * bits) & (2 * zero - 1)) - zero;
    }
  }
}

float read_scale(const std::byte* source, DType type) {
  float scale = 0;
  convert(source, type, &scale, DType::kFloat32, 1);
  return scale;
}

void encode_block(Codec codec, DType scale_type, Block& block, std::byte* target) {
  const float peak = peak_of(block);
  // Integers reach further below zero than above, so the peak goes there.
  const float exact_scale =
      codec == Codec::kFp8 ? std::abs(peak) / kLargestFloat8 : -peak / (1 << (bits_of(codec) - 1));
  convert(&exact_scale, DType::kFloat32, target, scale_type, 1);
  const float scale = read_scale(target, scale_type);
  if (scale == 0) {
    block.fill(0);
  } else {
    for (float& value : block) value /= scale;
  }
  if (codec == Codec::kFp8) {
    convert(block.data(), DType::kFloat32, target + kScaleBytes, DType::kFloat8, block.size());
  } else {
    pack_integers(block, bits_of(codec), target + kScaleBytes);
  }
}

void decode_block(Codec codec, DType scale_type, const std::byte* source, Block& block) {
  if (codec == Codec::kFp8) {
    convert(source + kScaleBytes, DType::kFloat8, block.data(), DType::kFloat32, block.size());
  } else {
    unpack_integers(source + kScaleBytes, bits_of(codec), block);
  }
  const float scale = read_scale(source, scale_type);
  for (float& value : block) value *= scale;
}

}  // namespace

RowCodec::RowCodec(const Compression& compression, DType model_type) : codec_(compression.codec) {
  if (codec_ == Codec::kOff) return;
  const bool is_cast = model_type == DType::kBFloat16 && compression.casts_to_float16;
  type_ = is_cast || model_type == DType::kFloat16 ? DType::kFloat16 : DType::kBFloat16;
}

std::size_t RowCodec::bytes_of(std::int64_t count) const {
  if (!has_scales()) return count * size_of(type_);
  return ceil_div(count, kBlockValues) * (kScaleBytes + kBlockValues * bits_of(codec_) / 8);
}

void RowCodec::encode(const float* values, std::int64_t count, std::byte* target) const {
  if (codec_ == Codec::kOff) return convert(values, type_, target, type_, count);
  for (std::int64_t first = 0; first < count; first += kBlockValues) {
    const std::int64_t length = std::min<std::int64_t>(kBlockValues, count - first);
    Block block = {};
    std::copy_n(values + first, length, block.begin());
    if (type_ == DType::kFloat16) {
      for (float& value : block) value = std::clamp(value, -kLargestFloat16, kLargestFloat16);
    }
    if (has_scales()) {
      encode_block(codec_, type_, block, target + bytes_of(first));
    } else {
      convert(block.data(), DType::kFloat32, target + bytes_of(first), type_, length);
    }
  }
}

void RowCodec::decode(const std::byte* source, std::int64_t count, float* values) const {
  if (!has_scales()) return convert(source, type_, values, DType::kFloat32, count);
  for (std::int64_t first = 0; first < count; first += kBlockValues) {
    Block block;
    decode_block(codec_, type_, source + bytes_of(first), block);
    std::copy_n(block.begin(), std::min<std::int64_t>(kBlockValues, count - first), values + first);
  }
}

}  // namespace sailfin::cpu
