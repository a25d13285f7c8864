#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>

#include "models/rope/rope_config.h"
#include "models/sublayer.h"

namespace sailfin {

/// Causal attention with grouped queries and RoPE.
struct AttentionSpec {
  std::int32_t query_heads = 0;
  std::int32_t kv_heads = 0;
  std::int32_t head_dim = 0;
  /// As AttentionShape::window.
  std::int32_t window = 0;
  RopeConfig rope;
  /// Of the input, and of the heads if they have any.
  NormSpec norm;
  bool has_qk_norm = false;
  bool has_qkv_bias = false;
  bool has_output_bias = false;
  /// Whether each head of `q_proj` goes on with the gates of its output.
  bool has_output_gate = false;
  bool has_sinks = false;
  /// In place of head_dim^-0.5. It needs `has_qk_norm`, as it becomes part of the queries' norm.
  std::optional<float> score_scale;
  /// A norm without a weight, for each head.
  bool has_value_norm = false;
  /// Whether `k_proj` stands for `v_proj` too.
  bool projects_values_as_keys = false;
  /// As Builder::cache() gave it to another layer. This one then has only queries, and reads that.
  std::optional<std::size_t> shared_cache;
  /// Whether an image's tokens also see its later ones, in a model with
  /// VisionSpec::has_whole_images.
  bool sees_whole_images = false;

  std::optional<std::string> obstacle(const Partition& partition) const;
  std::unique_ptr<Sublayer> build(Builder& builder, const std::string& layer) const;
};

/// What one rank has of an AttentionSpec. A variant of attention may add to it.
struct AttentionParts {
  AttentionParts(const Builder& builder, const std::string& layer, const AttentionSpec& spec);

  std::string module;
  /// Its modules are q, k and v, and then the gates if there are any. With a shared cache, only q.
  WeightRequest qkv;
  WeightRequest output;
  AttentionShape shape;
  /// Its planes are the keys and the values.
  CacheNeed cache;
};

class Attention : public Sublayer {
 public:
  Attention(Builder& builder, const std::string& layer, const AttentionSpec& spec,
            const AttentionParts& parts);

  SublayerInput input() const override { return {qkv_proj_.weight->input_format()}; }
  void add_stages(Stages& stages) const override;

 protected:
  RopeCacheArgs rope_cache_args(const MicroBatch& batch, const Matrix& qkv) const;
  /// From MicroBatch::input to the rows that RoPE reads.
  virtual void project(const MicroBatch& batch, const Matrix& qkv) const;
  /// Queues the ops between the two GEMMs. A variant may complete their arguments, and add its own.
  virtual void attend(const MicroBatch& batch, const CachePlanes& memory, RopeCacheArgs& rope,
                      AttentionArgs& attention) const;

 private:
  void mix(MicroBatch& batch) const;

  Projection qkv_proj_;
  Projection o_proj_;
  RmsNorm q_norm_;
  RmsNorm k_norm_;
  RmsNorm v_norm_;
  const float* sinks_ = nullptr;
  const float* rotations_;
  /// As RopeCacheArgs::rotary_dim.
  std::int32_t rotary_dim_;
  AttentionShape shape_;
  bool has_output_gate_;
  bool sees_whole_images_;
  std::size_t plan_;
  bool shares_cache_;
  std::size_t cache_;
  DType cache_type_;
  CacheScales cache_scales_;
  RowBuffer qkv_;
  RowBuffer attended_;
};

}  // namespace sailfin
