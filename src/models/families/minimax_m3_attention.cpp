#include "models/families/minimax_m3_attention.h"

namespace sailfin {
namespace {

// What the names of the indexer's modules start with. transformers has a spelling of its own.
constexpr const char* kReleasedPrefix = ".self_attn.index_";
constexpr const char* kTransformersPrefix = ".self_attn.indexer.";

std::string indexer_prefix(const Builder& builder, const std::string& layer) {
  return layer +
         (builder.holds(layer + ".self_attn.indexer") ? kTransformersPrefix : kReleasedPrefix);
}

/// The indexer's queries and key are further outputs of the QKV GEMM, and its keys a third plane.
AttentionParts sparse_parts(const Builder& builder, const std::string& layer,
                            const SparseAttentionSpec& spec) {
  AttentionParts parts(builder, layer, spec);
  parts.shape.sparse = spec.sparse;
  parts.cache.spreadable_planes = 0;
  if (!spec.has_indexer) return parts;
  const std::string indexer = indexer_prefix(builder, layer);
  const Module keys = parts.qkv.modules[1];
  parts.qkv.modules.push_back({indexer + "q_proj", keys.rows, keys.share});
  parts.qkv.modules.push_back({indexer + "k_proj", spec.head_dim});
  parts.cache.planes.push_back(size_of(builder.options().type) * spec.head_dim);
  return parts;
}

class SparseAttention final : public Attention {
 public:
  SparseAttention(Builder& builder, const std::string& layer, const SparseAttentionSpec& spec,
                  const AttentionParts& parts)
      : Attention(builder, layer, spec, parts),
        has_indexer_(spec.has_indexer),
        index_type_(builder.options().type),
        // Integers take the room of floats.
        selection_(
            builder.buffer({"selection", std::int64_t{parts.shape.kv_heads} * spec.sparse.blocks,
                            DType::kFloat32})) {
    if (!has_indexer_) return;
    const std::string indexer = indexer_prefix(builder, layer);
    index_q_norm_ = builder.norm(indexer + "q_norm", spec.head_dim, spec.norm);
    index_k_norm_ = builder.norm(indexer + "k_norm", spec.head_dim, spec.norm);
  }

 private:
  void attend(const MicroBatch& batch, const CachePlanes& memory, RopeCacheArgs& rope,
              AttentionArgs& attention) const override {
    auto* const selection = static_cast<std::int32_t*>(batch.rows_of(selection_).data);
    rope.cache.index_keys = has_indexer_ ? memory.planes[2] : nullptr;
    rope.cache.index_type = index_type_;
    rope.index_query_norm = index_q_norm_;
    rope.index_key_norm = index_k_norm_;
    batch.ops.rope_cache(batch.context, rope);
    if (has_indexer_) {
      batch.ops.select_blocks(
          batch.context, {rope.qkv, rope.shape, rope.step, attention.plan, rope.cache, selection});
    }
    attention.cache = rope.cache;
    attention.selection = selection;
    batch.ops.attention(batch.context, attention);
  }

  bool has_indexer_;
  DType index_type_;
  /// As SelectBlocksArgs::selection. All layers share it, so it holds the latest.
  RowBuffer selection_;
  RmsNorm index_q_norm_;
  RmsNorm index_k_norm_;
};

}  // namespace

std::unique_ptr<Sublayer> SparseAttentionSpec::build(Builder& builder,
                                                     const std::string& layer) const {
  return std::make_unique<SparseAttention>(builder, layer, *this,
                                           sparse_parts(builder, layer, *this));
}

std::vector<std::string> indexer_modules(const std::string& layer) {
  std::vector<std::string> modules;
  for (const char* prefix : {kReleasedPrefix, kTransformersPrefix}) {
    for (const char* part : {"q_proj", "k_proj", "q_norm", "k_norm"}) {
      modules.push_back(layer + prefix + part);
    }
  }
  return modules;
}

}  // namespace sailfin
