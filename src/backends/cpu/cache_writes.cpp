#include "backends/cpu/cache_writes.h"

#include <algorithm>
#include <array>
#include <cstddef>

#include "backends/cpu/cache_layout.h"

namespace sailfin::cpu {
namespace {

template <typename Bits>
void scatter(const float* source, int count, DType type, std::int64_t stride, Bits* target) {
  constexpr int kChunk = 128;
  std::array<Bits, kChunk> chunk;
  for (int done = 0; done < count; done += kChunk) {
    const int length = std::min(kChunk, count - done);
    convert(source + done, DType::kFloat32, chunk.data(), type, length);
    for (int i = 0; i < length; ++i) target[(done + i) * stride] = chunk[i];
  }
}

template <typename Bits>
void write_keys_of(const AttentionShape& shape, const LayerCache& cache, int lanes,
                   const float* keys, std::int64_t slot) {
  const CacheLayout layout(shape);
  const std::int64_t lane = slot % lanes;
  for (int head = 0; head < shape.kv_heads; ++head, keys += shape.head_dim) {
    Bits* group = static_cast<Bits*>(cache.keys) + layout.offset_of(slot - lane, head);
    scatter(keys, shape.head_dim, cache.type, lanes, group + lane);
  }
}

}  // namespace

void write_keys(const AttentionShape& shape, const LayerCache& cache, int lanes, const float* keys,
                std::int64_t slot) {
  const auto write = cache.type == DType::kFloat8    ? write_keys_of<std::uint8_t>
                     : cache.type == DType::kFloat32 ? write_keys_of<std::uint32_t>
                                                     : write_keys_of<std::uint16_t>;
  write(shape, cache, lanes, keys, slot);
}

void write_values(const AttentionShape& shape, const LayerCache& cache, const float* values,
                  std::int64_t slot) {
  const CacheLayout layout(shape);
  for (int head = 0; head < shape.kv_heads; ++head, values += shape.head_dim) {
    const std::size_t offset = layout.offset_of(slot, head) * size_of(cache.type);
    convert(values, DType::kFloat32, static_cast<std::byte*>(cache.values) + offset, cache.type,
            shape.head_dim);
  }
}

}  // namespace sailfin::cpu
