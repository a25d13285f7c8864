#include <cmath>
#include <cstdint>

#include "backends/cpu/cache_layout.h"
#include "backends/cpu/cache_writes.h"
#include "backends/cpu/operations.h"

namespace sailfin::cpu {
namespace {

/// Attention hides later tokens with a weight of zero, which does not hide a NaN or infinite value.
/// It would spoil the earlier rows of its step, and the prefix cache would hand their pages to
/// other requests. So such a value becomes zero and its key NaN, which only rows that see it get.
void move_faults_to_keys(float* values, float* keys, std::int64_t count, DType cache_type) {
  const float overflow = overflow_of(cache_type);
  for (std::int64_t i = 0; i < count; ++i) {
    const bool is_sound = std::abs(values[i]) < overflow;
    values[i] = is_sound ? values[i] : 0;
    keys[i] = is_sound ? keys[i] : NAN;
  }
}

/// Attention looks for NaN only in the first code of an FP8 key.
void mark_faulty_keys(const float* values, float* keys, const AttentionShape& shape) {
  for (int head = 0; head < shape.kv_heads;
       ++head, keys += shape.head_dim, values += shape.head_dim) {
    bool is_sound = true;
    for (int i = 0; i < shape.head_dim; ++i)
      is_sound &= std::isfinite(keys[i]) && std::isfinite(values[i]);
    if (!is_sound) keys[0] = NAN;
  }
}

}  // namespace

void rope_cache(const Processor& processor, const RopeCacheArgs& args) {
  const Kernels& kernels = processor.kernels;
  const AttentionShape& shape = args.shape;
  const std::int64_t head_dim = shape.head_dim;
  const std::int64_t kv_width = shape.kv_heads * head_dim;
  const int rotary_dim = args.rotary_dim > 0 ? args.rotary_dim : shape.head_dim;

  for_each_row(processor.pool, args.qkv.slice(0, args.step.rows), [&](std::int64_t row) {
    const std::int32_t slot = args.step.cache_slots[row];
    if (slot == kNoCacheSlot) return;
    const float* rotation = args.rotations + std::int64_t{args.step.positions[row]} * rotary_dim;
    const auto turn = [&](float* head, int count, const RmsNorm& norm) {
      for (; count > 0; --count, head += head_dim) {
        if (norm.scale != nullptr) kernels.normalize(head, head_dim, norm, head);
        kernels.rotate(rotation, rotary_dim, head);
      }
    };
    float* const queries = row_of(args.qkv, row);
    float* const keys = queries + shape.query_heads * head_dim;
    float* const values = keys + kv_width;
    turn(queries, shape.query_heads, args.query_norm);
    turn(keys, shape.kv_heads, args.key_norm);
    for (std::int64_t i = 0; args.value_norm.scale != nullptr && i < kv_width; i += head_dim) {
      kernels.normalize(values + i, head_dim, args.value_norm, values + i);
    }
    if (args.cache.type == DType::kFloat8) {
      mark_faulty_keys(values, keys, shape);
      kernels.scale(keys, kv_width, 1 / args.cache.key_scale, keys);
      kernels.scale(values, kv_width, 1 / args.cache.value_scale, values);
    } else {
      move_faults_to_keys(values, keys, kv_width, args.cache.type);
    }
    write_keys(shape, args.cache, kernels.lanes, keys, slot);
    write_values(shape, args.cache, values, slot);

    if (args.cache.index_keys == nullptr) return;
    float* const index_queries = values + kv_width;
    float* const index_key = index_queries + kv_width;
    turn(index_queries, shape.kv_heads, args.index_query_norm);
    turn(index_key, 1, args.index_key_norm);
    write_keys(index_shape(shape), index_cache(args.cache), kernels.lanes, index_key, slot);
  });
}

}  // namespace sailfin::cpu
