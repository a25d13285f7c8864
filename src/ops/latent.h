#pragma once

// Multi-head latent attention (MLA). A token caches one latent and one RoPE key, which serve all
// heads. A head's key is [its projection of the latent | the RoPE key], and its value another
// projection of the latent.

#include <cstddef>

#include "core/matrix.h"
#include "ops/moe.h"
#include "ops/step.h"
#include "ops/weights.h"

namespace sailfin {

/// For each row of [compressed query | latent | RoPE key]: normalizes the first two, rotates the
/// third, and writes the last two to the cache.
struct LatentCacheArgs {
  Matrix compressed;
  AttentionShape shape;
  RmsNorm query_norm;
  RmsNorm latent_norm;
  /// [positions][rope_dim]: the cosines of a position's angles, then their sines. Angle i turns the
  /// pair of elements 2 i and 2 i + 1.
  const float* rotations = nullptr;
  Step step;
  LayerCache cache;
  /// The normalized compressed queries. It may have no columns.
  Matrix queries;
};

/// Each has an unquantized matrix for each head, as Ops::pack_experts makes them.
struct LatentProjections {
  /// [head_dim][key_dim]: the transpose of what makes a key, so it takes a query to the latent.
  const ExpertWeights* keys = nullptr;
  /// [value_dim][head_dim]
  const ExpertWeights* values = nullptr;
};

/// Rotates the queries, and attends. A back end may expand the cache to keys and values, or absorb
/// the projections into the queries and the output. Padding rows of the output are left.
struct LatentAttentionArgs {
  /// [rows][query_heads][key_dim | rope_dim]. They may be overwritten.
  Matrix queries;
  AttentionShape shape;
  LatentProjections projections;
  /// As in LatentCacheArgs.
  const float* rotations = nullptr;
  /// Multiplies the scores.
  float scale = 0;
  Step step;
  /// As in AttentionArgs.
  const std::byte* plan = nullptr;
  LayerCache cache;
  /// [rows][query_heads * value_dim]
  Matrix output;
};

}  // namespace sailfin
