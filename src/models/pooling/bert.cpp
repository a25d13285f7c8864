// BERT's encoder: learned positions, and a LayerNorm after each sublayer.

#include <vector>

#include "core/error.h"
#include "models/pooling/backbone.h"

namespace sailfin {
namespace {

LayerNorm load_norm(Builder& builder, const std::string& module) {
  const ModelSpec& model = builder.model();
  const auto load = [&](const char* scale, const char* bias) -> LayerNorm {
    return {
        builder.floats({.tensor = module + scale, .shape = {model.hidden_size}, .dummy_value = 1}),
        builder.floats({.tensor = module + bias, .shape = {model.hidden_size}}),
        model.norm.epsilon};
  };
  try {
    return load(".weight", ".bias");
  } catch (const Error& error) {
    // The first checkpoints have TensorFlow's names.
    try {
      return load(".gamma", ".beta");
    } catch (const Error&) {
      throw error;
    }
  }
}

struct BertLayer {
  BertLayer(Builder& builder, const std::string& layer, const BertSpec& spec) {
    const std::int64_t hidden = builder.model().hidden_size;
    const std::string self = layer + ".attention.self.";
    qkv = builder.weight(
        {.name = self + "qkv_proj",
         .modules = {{self + "query", hidden}, {self + "key", hidden}, {self + "value", hidden}},
         .columns = hidden,
         .has_bias = true});
    output = biased_linear(builder, layer + ".attention.output.dense", hidden, hidden);
    attention_norm = load_norm(builder, layer + ".attention.output.LayerNorm");
    up = biased_linear(builder, layer + ".intermediate.dense", spec.intermediate_size, hidden);
    down = biased_linear(builder, layer + ".output.dense", hidden, spec.intermediate_size);
    mlp_norm = load_norm(builder, layer + ".output.LayerNorm");
  }

  const Weight* qkv;
  const Weight* output;
  LayerNorm attention_norm;
  const Weight* up;
  const Weight* down;
  LayerNorm mlp_norm;
};

class Bert final : public Backbone {
 public:
  Bert(Builder& builder, const BertSpec& spec)
      : Backbone({{spec.heads, spec.heads, builder.model().hidden_size / spec.heads},
                  spec.intermediate_size}),
        gelu_(spec.gelu) {
    const ModelSpec& model = builder.model();
    const std::string embeddings = model.body + "embeddings";
    words_ = embedding_table(builder, embeddings + ".word_embeddings", model.vocab_size);
    positions_ = embedding_table(builder, embeddings + ".position_embeddings", spec.positions);
    types_ = embedding_table(builder, embeddings + ".token_type_embeddings", spec.token_types);
    norm_ = load_norm(builder, embeddings + ".LayerNorm");
    // Older checkpoints have buffers of ids there too.
    builder.skip(embeddings);
    const auto layer = [&](std::size_t index) {
      return fmt::format("{}encoder.layer.{}", model.body, index);
    };
    while (layers_.size() < model.layers.size())
      layers_.emplace_back(builder, layer(layers_.size()), spec);
    for (std::size_t index = layers_.size(); model.may_drop_layers && builder.holds(layer(index));
         ++index) {
      builder.skip(layer(index));
    }
  }

  Matrix run(PackedPass& pass) const override {
    Ops& ops = pass.ops;
    const Context& context = pass.context;
    const auto add_norm = [&](const LayerNorm& norm) {
      ops.add_layer_norm(context, {pass.partial, pass.residual, norm, pass.residual});
    };
    ops.embed(context, {.tokens = pass.texts.tokens, .table = words_, .output = pass.residual});
    ops.embed(context, {.tokens = pass.texts.types, .table = types_, .output = pass.partial});
    add_norm({});
    ops.embed(context,
              {.tokens = pass.texts.positions, .table = positions_, .output = pass.partial});
    add_norm(norm_);
    for (const BertLayer& layer : layers_) {
      ops.linear(context, {pass.residual, layer.qkv, pass.qkv});
      pass.attend(shape.heads, /*is_causal=*/false);
      if (&layer == &layers_.back()) pass.drop_unpooled_rows();
      ops.linear(context, {pass.attended, layer.output, pass.partial});
      add_norm(layer.attention_norm);
      ops.linear_gelu(context, {pass.residual, layer.up, gelu_, pass.inner});
      ops.linear(context, {pass.inner, layer.down, pass.partial});
      add_norm(layer.mlp_norm);
    }
    return pass.residual;
  }

 private:
  Gelu gelu_;
  const Weight* words_;
  const Weight* positions_;
  const Weight* types_;
  LayerNorm norm_;
  std::vector<BertLayer> layers_;
};

}  // namespace

std::unique_ptr<Backbone> build_bert(Builder& builder, const BertSpec& spec) {
  return std::make_unique<Bert>(builder, spec);
}

}  // namespace sailfin
