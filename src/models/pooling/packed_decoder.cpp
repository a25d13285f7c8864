// A decoder of Llama's kind that reads whole texts at once, and so keeps no KV cache.

#include <vector>

#include "models/layers/attention.h"
#include "models/layers/mlp.h"
#include "models/pooling/backbone.h"

namespace sailfin {
namespace {

struct DecoderLayer {
  DecoderLayer(Builder& builder, const std::string& layer, const AttentionSpec& attention,
               const MlpSpec& mlp) {
    const AttentionParts parts(builder, layer, attention);
    attention_norm = layer_norm(builder, layer, "input_layernorm", attention.norm);
    qkv = builder.weight(parts.qkv);
    if (attention.has_qk_norm) {
      query_norm = builder.norm(parts.module + ".q_norm", attention.head_dim, attention.norm);
      key_norm = builder.norm(parts.module + ".k_norm", attention.head_dim, attention.norm);
    }
    rotations = builder.rotations(attention.rope, attention.head_dim);
    output = builder.weight(parts.output);
    mlp_norm = layer_norm(builder, layer, mlp.norm_name, mlp.norm);
    const auto requests = mlp_requests(builder, layer + ".mlp", layer + ".mlp", mlp);
    gate_up = builder.weight(requests.gate_up);
    down = builder.weight(requests.down);
  }

  RmsNorm attention_norm;
  const Weight* qkv;
  RmsNorm query_norm;
  RmsNorm key_norm;
  const float* rotations;
  const Weight* output;
  RmsNorm mlp_norm;
  const Weight* gate_up;
  const Weight* down;
};

BackboneShape shape_of(const ModelSpec& model) {
  const AttentionSpec& attention = *model.find<AttentionSpec>();
  return {{attention.query_heads, attention.kv_heads, attention.head_dim},
          model.find<MlpSpec>()->intermediate_size};
}

class PackedDecoder final : public Backbone {
 public:
  explicit PackedDecoder(Builder& builder) : Backbone(shape_of(builder.model())) {
    const ModelSpec& model = builder.model();
    embeddings_ = embedding_table(builder, model.embeddings_module(), model.vocab_size);
    for (const LayerSpec& layer : model.layers) {
      layers_.emplace_back(builder, model.layer_module(layers_.size()),
                           *layer.front().as<AttentionSpec>(), *layer.back().as<MlpSpec>());
    }
    norm_ = builder.norm(model.body + "norm", model.hidden_size, model.norm);
  }

  Matrix run(PackedPass& pass) const override {
    Ops& ops = pass.ops;
    const Context& context = pass.context;
    ops.embed(context,
              {.tokens = pass.texts.tokens, .table = embeddings_, .output = pass.residual});
    Matrix term;
    for (const DecoderLayer& layer : layers_) {
      const Activation attention_input(pass.normed, layer.qkv->input_format());
      ops.add_norm(context, {term, pass.residual, layer.attention_norm, attention_input});
      ops.linear(context, {attention_input, layer.qkv, pass.qkv});
      ops.rotate_heads(context, {.qkv = pass.qkv,
                                 .heads = shape.heads,
                                 .query_norm = layer.query_norm,
                                 .key_norm = layer.key_norm,
                                 .rotations = layer.rotations,
                                 .positions = pass.texts.positions});
      pass.attend(shape.heads, /*is_causal=*/true);
      if (&layer == &layers_.back()) pass.drop_unpooled_rows();
      term = pass.partial;
      ops.linear(context, {pass.attended, layer.output, term});

      const Activation mlp_input(pass.normed, layer.gate_up->input_format());
      const Activation gated(pass.inner, layer.gate_up->output_format_for(*layer.down));
      ops.add_norm(context, {term, pass.residual, layer.mlp_norm, mlp_input});
      ops.linear(context, {mlp_input, layer.gate_up, gated});
      ops.linear(context, {gated, layer.down, term});
    }
    ops.add_norm(context, {term, pass.residual, norm_, pass.normed});
    return pass.normed;
  }

 private:
  const Weight* embeddings_;
  std::vector<DecoderLayer> layers_;
  RmsNorm norm_;
};

}  // namespace

std::unique_ptr<Backbone> build_packed_decoder(Builder& builder) {
  return std::make_unique<PackedDecoder>(builder);
}

}  // namespace sailfin
