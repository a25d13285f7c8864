// Attention of a tile of queries over one segment of keys, read straight from the paged cache:
//
//     scores  = queries * keys^T         lanes are keys
//     weights = exp(scores - largest)    zero where a row does not see the key
//     partial = weights * values         lanes are elements of the head
//
// Unwritten slots may hold NaN. Their scores are replaced, and their values are never summed.
//
// A latent cache has RoPE keys in place of the keys, and a tile's queries end with those that go
// with them. The rest of a score comes from the values.
//
// The indexer of sparse attention takes the first step alone, and keeps each block's best score.

#if defined(SAILFIN_CPU_ATTENTION_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef SAILFIN_CPU_ATTENTION_INL_H
#undef SAILFIN_CPU_ATTENTION_INL_H
#else
#define SAILFIN_CPU_ATTENTION_INL_H
#endif

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <limits>
#include <type_traits>

#include "backends/cpu/cache_layout.h"
#include "backends/cpu/simd/tile-inl.h"

HWY_BEFORE_NAMESPACE();
namespace sailfin::cpu::HWY_NAMESPACE {

static_assert(kSegmentKeys % (2 * kLanes) == 0, "a segment is whole pairs of key groups");
static_assert(sizeof(float) * 2 * kLanes <= kReadSlack, "ValueSource loads past a narrow head");

/// One sequence's part of one KV head, from the start of a segment.
template <typename T>
struct Segment {
  Segment(const QueryTile& tile, KeyRange keys)
      : tile(&tile),
        layout(tile.shape),
        first_key(keys.begin / kSegmentKeys * kSegmentKeys),
        used{keys.begin - first_key, keys.end - first_key} {}

  const QueryTile* tile;
  CacheLayout layout;
  int first_key;
  /// The keys that any row sees, counted from `first_key`.
  KeyRange used;

  /// The same for one row. It may end before it begins.
  HWY_INLINE KeyRange used_by(int row) const {
    return {std::max(tile->visible[row].begin - first_key, used.begin),
            std::min(tile->visible[row].end - first_key, used.end)};
  }

  /// Past the keys in use there may be no page, so the last group stands in.
  HWY_INLINE const T* keys(int key) const {
    return at(tile->cache.keys, std::min(key, used.end - 1) / kLanes * kLanes);
  }
  HWY_INLINE const T* values(int key) const {
    return at(tile->cache.values, std::min(key, used.end - 1));
  }
  HWY_INLINE const T* at(const void* plane, int key) const {
    const std::int64_t slot = layout.slot_of(tile->pages, first_key + key);
    return static_cast<const T*>(plane) + layout.offset_of(slot, tile->kv_head);
  }
};

template <typename T>
HWY_INLINE Vector load_keys(const T* source) {
  const Vector keys = load(source);
#if HWY_TARGET >= HWY_EMU128 || (HWY_ARCH_X86 && HWY_TARGET >= HWY_SSE4)
  // Without an instruction for it, Highway widens a float16 NaN to a number past the largest.
  if constexpr (std::is_same_v<T, hwy::float16_t>) {
    return hn::IfThenElse(hn::Ge(hn::Abs(keys), splat(0x1p16F)), splat(NAN), keys);
  }
#endif
  return keys;
}

/// Walks down two groups of keys. Pages lie anywhere, out of the hardware's sight, so it also
/// prefetches the values of these groups and the keys of the next two.
template <typename T>
struct KeySource {
  const T* groups[2];
  const T* ahead[4];
  std::int64_t offset = 0;

  HWY_INLINE void seek(std::int64_t /*k*/) {}

  HWY_INLINE void next(Vector& first, Vector& second) {
    first = load_keys(groups[0] + offset);
    second = load_keys(groups[1] + offset);
#pragma GCC unroll 4
    for (const T* group : ahead) prefetch_to_second_level(group + offset);
    offset += kLanes;
  }
};

/// Gives two vectors of each key's value, from `first_element` on.
template <typename T>
struct ValueSource {
  const Segment<T>* segment;
  int first_element;
  int head_dim;
  const T* value = nullptr;

  HWY_INLINE void seek(std::int64_t key) { value = segment->values(key) + first_element; }

  HWY_INLINE void next(Vector& first, Vector& second) {
    first = load(value);
    second = load(value + kLanes);
    value += head_dim;
  }
};

/// Widening makes a number of an FP8 NaN, which the cache has as the first code of a faulty key.
HWY_INLINE void restore_nan(const Float8* group, int rows, int key, float* scores) {
  constexpr float kLargestCode = 448 / kFloat8Unit;
  const auto is_nan = hn::Gt(hn::Abs(load(group)), splat(kLargestCode));
  if (HWY_LIKELY(hn::AllFalse(Floats(), is_nan))) return;
  for (int row = 0; row < rows; ++row) {
    float* place = scores + tile_index(rows, row, key);
    store(hn::IfThenElse(is_nan, splat(NAN), load(place)), place);
  }
}

template <typename T>
void score_keys(const Segment<T>& segment, float* scores) {
  constexpr int kStep = 2 * kLanes;
  const QueryTile& tile = *segment.tile;
  for (int key = segment.used.begin / kStep * kStep; key < segment.used.end; key += kStep) {
    multiply_tile(
        {.tile = tile.queries,
         .rows = tile.rows,
         .end = tile.shape.head_dim,
         .first_sums = scores + tile_index(tile.rows, 0, key),
         .second_sums = scores + tile_index(tile.rows, 0, key + kLanes),
         .sums_stride = kRunLength},
        KeySource<T>{.groups = {segment.keys(key), segment.keys(key + kLanes)},
                     .ahead = {segment.values(key), segment.values(key + kLanes),
                               segment.keys(key + kStep), segment.keys(key + kStep + kLanes)}});
    if constexpr (std::is_same_v<T, Float8>) {
      for (const int first : {key, key + kLanes})
        restore_nan(segment.keys(first), tile.rows, first, scores);
    }
  }
}

/// A latent lies as values do, so lanes are its elements, and each product ends in a sum of lanes.
template <typename T>
void score_latents(const Segment<T>& segment, KeyRange keys, float* scores) {
  const QueryTile& tile = *segment.tile;
  const int width = tile.shape.head_dim;
  QueryTile rope = tile;
  rope.shape = rope_shape(tile.shape);
  rope.cache.values = tile.cache.keys;
  rope.queries += tile_index(tile.rows, 0, width);
  score_keys(Segment<T>(rope, keys), scores);

  constexpr int kRows = 4;
  for (int key = segment.used.begin; key < segment.used.end; ++key) {
    const T* latent = segment.values(key);
    for (int first = 0; first < tile.rows; first += kRows) {
      const float* queries[kRows];
      Vector sums[kRows];
      for (int i = 0; i < kRows; ++i) {
        queries[i] = tile.queries + tile_index(tile.rows, std::min(first + i, tile.rows - 1), 0);
        sums[i] = splat(0);
      }
      for (int element = 0; element < width; element += kLanes) {
        const Vector values = load(latent + element);
        const std::int64_t place = tile_index(tile.rows, 0, element);
#pragma GCC unroll 4
        for (int i = 0; i < kRows; ++i)
          sums[i] = hn::MulAdd(load(queries[i] + place), values, sums[i]);
      }
      for (int i = 0; i < kRows && first + i < tile.rows; ++i) {
        scores[tile_index(tile.rows, first + i, key)] += sum_of(sums[i]);
      }
    }
  }
}

/// Lanes whose `keys` are outside the range get minus infinity.
HWY_INLINE Vector hide_outside(KeyRange range, Vector keys, Vector scores) {
  const auto is_inside = hn::And(hn::Ge(keys, splat(range.begin)), hn::Lt(keys, splat(range.end)));
  return hn::IfThenElse(is_inside, scores, splat(-std::numeric_limits<float>::infinity()));
}

/// Turns one row of the tile of scores into weights, and notes their scale in `partial`.
inline void weigh_keys(const QueryTile& tile, int row, KeyRange visible, KeyRange used,
                       float* scores, float* partial) {
  const int rows = tile.rows;
  const int begin = used.begin / kLanes * kLanes;
  // Finite, so that a row which sees nothing here gets weights of zero rather than NaN.
  Vector peak = splat(std::numeric_limits<float>::lowest());
  Vector keys = hn::Iota(Floats(), begin);
  for (int key = begin; key < used.end; key += kLanes, keys = hn::Add(keys, splat(kLanes))) {
    float* place = scores + tile_index(rows, row, key);
    const Vector score = hide_outside(visible, keys, load(place));
    store(score, place);
    peak = hn::Max(peak, score);
  }
  const float largest = max_of(peak);
  const bool is_fp8 = tile.cache.type == DType::kFloat8;
  const float key_unit = is_fp8 ? tile.cache.key_scale * kFloat8Unit : 1;
  const Vector value_unit = splat(is_fp8 ? tile.cache.value_scale * kFloat8Unit : 1);
  const Vector scale = splat(key_unit / std::sqrt(static_cast<float>(tile.shape.head_dim)));
  Vector sum = splat(0);
  for (int key = begin; key < used.end; key += kLanes) {
    float* place = scores + tile_index(rows, row, key);
    const Vector weight = exp_of_nonpositive(hn::Mul(hn::Sub(load(place), splat(largest)), scale));
    store(hn::Mul(weight, value_unit), place);
    sum = hn::Add(sum, weight);
  }
  const PartialLayout layout(tile.shape.head_dim);
  partial[layout.largest] = largest * hn::GetLane(scale);
  partial[layout.weight_sum] = sum_of(sum);
}

template <typename T>
void attend_segment_of(const QueryTile& tile, KeyRange keys, float* partials) {
  const Segment<T> segment(tile, keys);
  const KeyRange used = segment.used;
  const int head_dim = tile.shape.head_dim;
  const std::int64_t stride = PartialLayout(head_dim).stride;
  alignas(kCacheLine) float scores[kTileRows * kSegmentKeys];

  if (tile.shape.is_latent()) {
    score_latents(segment, keys, scores);
  } else {
    score_keys(segment, scores);
  }
  for (int row = 0; row < tile.rows; ++row) {
    weigh_keys(tile, row, segment.used_by(row), used, scores, partials + row * stride);
  }
  for (int element = 0; element < head_dim; element += 2 * kLanes) {
    multiply_tile({.tile = scores,
                   .rows = tile.rows,
                   .begin = used.begin,
                   .end = used.end,
                   .first_sums = partials + element,
                   .second_sums = partials + element + kLanes,
                   .sums_stride = stride},
                  ValueSource<T>{&segment, element, head_dim});
  }
}

inline void attend_segment(const QueryTile& tile, KeyRange keys, float* partials) {
  const DType type = tile.cache.type;
  const auto attend = type == DType::kFloat32   ? attend_segment_of<float>
                      : type == DType::kFloat8  ? attend_segment_of<Float8>
                      : type == DType::kFloat16 ? attend_segment_of<hwy::float16_t>
                                                : attend_segment_of<hwy::bfloat16_t>;
  attend(tile, keys, partials);
}

template <typename T>
void score_blocks_of(const QueryTile& tile, KeyRange keys, const BlockScores& blocks) {
  const Segment<T> segment(tile, keys);
  alignas(kCacheLine) float scores[kTileRows * kSegmentKeys];
  score_keys(segment, scores);
  for (int row = 0; row < tile.rows; ++row) {
    const KeyRange visible = segment.used_by(row);
    int block = (segment.first_key + visible.begin) / blocks.block_size;
    for (int begin = visible.begin; begin < visible.end; ++block) {
      const int end = std::min((block + 1) * blocks.block_size - segment.first_key, visible.end);
      Vector peak = splat(-std::numeric_limits<float>::infinity());
      for (int key = begin / kLanes * kLanes; key < end; key += kLanes) {
        const Vector score = load(scores + tile_index(tile.rows, row, key));
        peak = hn::Max(peak, hide_outside({begin, end}, hn::Iota(Floats(), key), score));
      }
      float& best = blocks.values[row * blocks.stride + block];
      best = std::max(best, max_of(peak));  // In this order it passes over NaN.
      begin = end;
    }
  }
}

inline void score_blocks(const QueryTile& tile, KeyRange keys, const BlockScores& blocks) {
  const DType type = tile.cache.type;
  const auto score = type == DType::kFloat32   ? score_blocks_of<float>
                     : type == DType::kFloat16 ? score_blocks_of<hwy::float16_t>
                                               : score_blocks_of<hwy::bfloat16_t>;
  score(tile, keys, blocks);
}

inline void merge_partials(const float* partials, int rows, int head_dim, float* totals) {
  const PartialLayout layout(head_dim);
  for (int row = 0; row < rows; ++row, partials += layout.stride, totals += layout.stride) {
    const bool total_leads = totals[layout.largest] >= partials[layout.largest];
    const float* leader = total_leads ? totals : partials;
    const float* other = total_leads ? partials : totals;
    const Vector decay = exp_of_nonpositive(splat(other[layout.largest] - leader[layout.largest]));
    for (int i = 0; i < head_dim; i += kLanes) {
      store(hn::MulAdd(load(other + i), decay, load(leader + i)), totals + i);
    }
    totals[layout.weight_sum] =
        other[layout.weight_sum] * hn::GetLane(decay) + leader[layout.weight_sum];
    totals[layout.largest] = leader[layout.largest];
  }
}

}  // namespace sailfin::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
