#include "models/families/gemma.h"

#include <cmath>

namespace sailfin {

void SandwichSpec::wrap(Builder& builder, const std::string& layer, Sublayer& sublayer) const {
  Sandwich sandwich = sublayer.sandwich.value_or(Sandwich());
  sandwich.term_norm = layer_norm(builder, layer, name, norm);
  if (has_scalar) {
    sandwich.residual_scale =
        builder.floats({.tensor = layer + ".layer_scalar", .shape = {1}, .dummy_value = 1});
  }
  sublayer.sandwich = sandwich;
}

LlamaLike read_gemma_parts(const Config& config, FamilyDefaults defaults) {
  defaults.kv_heads = 4;
  defaults.head_dim = 256;
  defaults.activation = "gelu_pytorch_tanh";
  defaults.query_heads = 8;
  defaults.has_tied_embeddings = defaults.has_layer_ropes = true;
  LlamaLike parts = read_llama_like(config, defaults);
  auto& [model, attention, mlp] = parts;
  config.expect_text("hidden_activation", defaults.activation);
  model.embedding_scale = std::sqrt(static_cast<float>(model.hidden_size));
  model.logit_cap = config.positive_number("final_logit_softcapping").value_or(0);
  for (const std::string tower : {"vision_tower", "multi_modal_projector", "audio_tower",
                                  "embed_vision", "embed_audio", "vision_embedder"}) {
    model.unused_modules.insert(model.unused_modules.end(), {tower, "model." + tower});
  }
  attention.has_qkv_bias = attention.has_output_bias =
      config.flag("attention_bias").value_or(false);
  attention.has_qk_norm = true;
  mlp.gating = kGeluGating;
  mlp.norm_name = "pre_feedforward_layernorm";
  return parts;
}

std::optional<Config> rope_section_of(const Config& config, const LayerKind& kind) {
  const std::optional<Config> all = config.section("rope_parameters");
  if (!all) return std::nullopt;
  for (const std::string& key : all->keys()) {
    if (key == kFullAttention.name || key == kSlidingAttention.name) continue;
    all->refuse(key, "Gemma has these settings under full_attention and sliding_attention");
  }
  return all->section(kind.name);
}

}  // namespace sailfin
