#pragma once

#include <cstddef>
#include <string>
#include <variant>
#include <vector>

#include "models/layers/mlp.h"
#include "models/layers/moe.h"
#include "models/loader.h"
#include "models/micro_batch.h"
#include "models/model.h"

// The sublayers that families share. Members have the names that checkpoints use. Each reads its
// input(), and writes this rank's part of its output to Activations::partial.

namespace sailfin {

class SelfAttention {
 public:
  SelfAttention(Loader& loader, const std::string& module, const ModelSpec& config,
                const LayerConfig& layer, const Shard& shard);

  /// Up to Activations::attended. No later op of a layer lets one row see another.
  void attend(const MicroBatch& batch, const AttentionShape& shape, const std::byte* plan,
              const CachePlanes& memory) const;
  void project(MicroBatch& batch) const;

  SublayerInput input() const { return {qkv_proj_->input_format()}; }

 private:
  /// With the indexer's projections, if the layer has one.
  const Weight* qkv_proj_;
  const Weight* o_proj_;
  /// Without its memory.
  LayerCache cache_;
  RmsNorm q_norm_;
  RmsNorm k_norm_;
  RmsNorm index_q_norm_;
  RmsNorm index_k_norm_;
  /// As RopeCacheArgs::rotary_dim.
  std::int32_t rotary_dim_;
  bool has_indexer_;
};

using FeedForward = std::variant<GatedMlp, MoeLayer>;

struct DecoderLayer {
  DecoderLayer(Loader& loader, const std::string& module, const ModelSpec& config,
               const LayerConfig& layer, const Shard& shard);

  /// Those that the constructor loads.
  static std::vector<WeightRequest> weights(const TensorSource& tensors, const std::string& module,
                                            const ModelSpec& config, const LayerConfig& layer,
                                            const Shard& shard);

  RmsNorm input_layernorm;
  SelfAttention self_attn;
  RmsNorm post_attention_layernorm;
  FeedForward mlp;
};

}  // namespace sailfin
