#pragma once

#include <cstddef>
#include <string>
#include <variant>
#include <vector>

#include "models/loader.h"
#include "models/model.h"
#include "models/moe_layer.h"
#include "models/pass.h"

// The sublayers that families share. Members have the names that checkpoints use. Each reads
// Activations::normed, as it was prepared for its reader(), and writes Activations::partial.

namespace sailfin {

class SelfAttention {
 public:
  SelfAttention(Loader& loader, const std::string& module, const ModelConfig& config);

  /// Up to Activations::attended. No later op of a layer lets one row see another.
  void attend(const Pass& pass, const AttentionShape& shape, const std::byte* plan,
              const LayerCache& cache) const;
  void project(const Pass& pass) const;

  const Weight* reader() const { return qkv_proj_; }
  const CacheScales& cache_scales() const { return cache_scales_; }

 private:
  const Weight* qkv_proj_;
  const Weight* o_proj_;
  CacheScales cache_scales_;
  RmsNorm q_norm_;
  RmsNorm k_norm_;
};

class GatedMlp {
 public:
  GatedMlp(Loader& loader, const std::string& module, const ModelConfig& config);

  void run(const Pass& pass) const;

  const Weight* reader() const { return gate_up_proj_; }

 private:
  const Weight* gate_up_proj_;
  const Weight* down_proj_;
};

using FeedForward = std::variant<GatedMlp, MoeLayer>;

struct DecoderLayer {
  DecoderLayer(Loader& loader, const std::string& module, const ModelConfig& config,
               const LayerConfig& layer);

  /// Those that the constructor loads.
  static std::vector<WeightRequest> weights(const TensorSource& tensors, const std::string& module,
                                            const ModelConfig& config, const LayerConfig& layer);

  RmsNorm input_layernorm;
  SelfAttention self_attn;
  RmsNorm post_attention_layernorm;
  FeedForward mlp;
};

}  // namespace sailfin
