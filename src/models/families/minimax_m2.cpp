#include <algorithm>

#include "models/families/families.h"
#include "models/families/settings.h"
#include "models/layers/moe.h"

namespace sailfin {
namespace {

/// Its queries and its keys each have one norm over all heads. So every TP rank projects them all,
/// and keeps its own heads afterwards.
class WholeNormAttention final : public Attention {
 public:
  WholeNormAttention(Builder& builder, const std::string& layer, const AttentionSpec& spec,
                     const AttentionParts& divided)
      : Attention(builder, layer, spec, with_all_heads(divided)),
        q_(divided.qkv.modules[0]),
        k_(divided.qkv.modules[1]),
        q_norm_(builder.norm(divided.module + ".q_norm", q_.rows, spec.norm)),
        k_norm_(builder.norm(divided.module + ".k_norm", k_.rows, spec.norm)) {
    if (builder.partition().tp_size > 1)
      all_heads_ = builder.buffer({"all heads", q_.rows + k_.rows + k_.kept().count});
  }

 private:
  static AttentionParts with_all_heads(AttentionParts parts) {
    parts.qkv.modules[0].share = parts.qkv.modules[1].share = std::nullopt;
    return parts;
  }

  void project(const MicroBatch& batch, const Matrix& qkv) const override {
    const Matrix all = all_heads_ ? batch.rows_of(*all_heads_) : qkv;
    Attention::project(batch, all);
    JoinRowsArgs norms = {all};
    norms.add({all, 0, q_.rows}, q_norm_);
    norms.add({all, q_.rows, k_.rows}, k_norm_);
    batch.ops.join_rows(batch.context, norms);
    if (!all_heads_) return;
    JoinRowsArgs own = {qkv};
    own.add({all, q_.kept().first, q_.kept().count});
    own.add({all, q_.rows + k_.kept().first, k_.kept().count});
    own.add({all, q_.rows + k_.rows, k_.kept().count});
    batch.ops.join_rows(batch.context, own);
  }

  Module q_;
  Module k_;
  RmsNorm q_norm_;
  RmsNorm k_norm_;
  std::optional<RowBuffer> all_heads_;
};

struct WholeNormAttentionSpec : AttentionSpec {
  // NOLINTNEXTLINE(bugprone-derived-method-shadowing-base-method): SublayerSpec knows the type.
  std::unique_ptr<Sublayer> build(Builder& builder, const std::string& layer) const {
    return std::make_unique<WholeNormAttention>(builder, layer, *this,
                                                AttentionParts(builder, layer, *this));
  }
};

/// The released config spells out these choices, and no other has an implementation to match.
void refuse_variants(const Config& config) {
  for (const char* key : {"use_qk_norm", "use_routing_bias"}) {
    if (config.flag(key) == false) config.refuse(key, "only true is supported");
  }
  config.expect_text("qk_norm_type", "per_layer");
  config.expect_text("scoring_func", "sigmoid");
  for (const char* key : {"shared_intermediate_size", "sliding_window"}) {
    if (config.integer(key).value_or(0) != 0) config.refuse(key, "MiniMax-M2 has none");
  }
}

}  // namespace

ModelSpec describe_minimax_m2(const Config& config) {
  refuse_variants(config);
  // The release gives its partial RoPE only as rotary_dim.
  const std::int32_t head_dim = config.count("head_dim", kMostHeadWidth).value_or(128);
  const double turned = config.count("rotary_dim", head_dim).value_or(head_dim);
  auto [model, attention, mlp] =
      read_llama_like(config, {.max_position_embeddings = 196'608,
                               .kv_heads = 8,
                               .head_dim = head_dim,
                               .rope = {.base = 5e6, .rotary_share = turned / head_dim}});
  const MoeSpec moe = {
      .routing = read_routing(
          config,
          {.experts = {256}, .top_k = 8, .scoring = Scoring::kSigmoid, .renormalizes = true}),
      .intermediate_size = read_expert_width(config, "intermediate_size"),
      .names = {.block = "block_sparse_moe",
                .gate = "w1",
                .up = "w3",
                .down = "w2",
                .renamed_bias = "e_score_correction_bias"},
      .norm = model.norm,
      .has_selection_bias = true};
  std::ranges::fill(model.layers, LayerSpec{WholeNormAttentionSpec{attention}, moe});
  return model;
}

}  // namespace sailfin
