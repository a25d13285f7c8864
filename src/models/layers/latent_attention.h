#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>

#include "models/rope/rope_config.h"
#include "models/sublayer.h"

namespace sailfin {

/// Multi-head latent attention, as ops/latent.h describes it. TP ranks divide the heads, and each
/// has the whole cache.
struct LatentAttentionSpec {
  std::int32_t heads = 0;
  /// The width of the compressed query. With zero, the queries come straight from the input.
  std::int32_t query_rank = 0;
  std::int32_t latent_dim = 0;
  LatentShape shape;
  RopeConfig rope;
  /// Whether RoPE pairs neighbours, and not the two halves.
  bool is_interleaved = true;
  float score_scale = 0;
  /// Of the input.
  NormSpec norm;
  /// Of the compressed query and the latent.
  NormSpec latent_norm;
  /// Of the projections that compress, and of the output's.
  bool has_biases = false;

  std::optional<std::string> obstacle(const Partition& partition) const;
  std::unique_ptr<Sublayer> build(Builder& builder, const std::string& layer) const;
};

}  // namespace sailfin
