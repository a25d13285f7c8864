#pragma once

#include <cstdint>

#include "core/matrix.h"
#include "ops/step.h"
#include "ops/weights.h"

namespace sailfin {

/// For each row of [queries | keys | values]: normalizes each query and key head if there is a
/// norm, rotates them, leaves the queries in place, and writes the keys and values to the cache.
///
/// If the cache has index keys, a row goes on with [index queries | index key], which are treated
/// as the queries and keys are. A shape without KV heads has only queries, and needs no cache.
struct RopeCacheArgs {
  Matrix qkv;
  AttentionShape shape;
  /// Without a scale, no norm.
  RmsNorm query_norm;
  RmsNorm key_norm;
  /// [positions][width]: the cosines of a position's width / 2 angles, then their sines.
  /// Angle i turns the pair of elements i and i + width / 2.
  const float* rotations = nullptr;
  Step step;
  LayerCache cache;
  /// That width, if it is not head_dim. The rest of a head stays as it is.
  std::int32_t rotary_dim = 0;
  RmsNorm index_query_norm;
  RmsNorm index_key_norm;
  /// Of each head of the values. It goes with neither a rotary_dim nor index keys.
  RmsNorm value_norm;
};

}  // namespace sailfin
