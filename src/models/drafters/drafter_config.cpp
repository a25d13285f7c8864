#include "models/drafters/drafter_config.h"

#include <fmt/format.h>

#include <utility>

#include "core/error.h"
#include "models/families/families.h"
#include "models/families/settings.h"
#include "ops/join_rows.h"

namespace sailfin {

std::optional<std::string> architecture_with(const Config& config, std::string_view word) {
  for (const std::string& name : config.all_texts("architectures")) {
    if (name.find(word) != std::string::npos) return name;
  }
  return std::nullopt;
}

Config layer_config(const Config& config) {
  return config.section("transformer_layer_config").value_or(config);
}

LlamaLike read_drafter_layers(const Config& layers, bool may_see_ahead) {
  const bool is_qwen3 = layers.one_of("model_type", {"llama", "qwen3"}) == "qwen3";
  FamilyDefaults defaults = is_qwen3 ? kQwen3Defaults : kLlamaDefaults;
  defaults.rope.rotary_share = 1;
  defaults.may_see_ahead = may_see_ahead;
  return (is_qwen3 ? read_qwen3_parts : read_llama_parts)(layers, defaults);
}

std::vector<std::int32_t> read_drafter_windows(const Config& layers, const ModelSpec& model) {
  const std::int32_t window =
      layers.has("layer_types") ? layers.count("sliding_window").value_or(0) : 0;
  return read_windows(layers, window, 0, model);
}

std::vector<std::int32_t> read_taps(const Config& holder, std::string_view key,
                                    std::vector<std::int64_t> fallback, bool names_outputs,
                                    const ModelSpec& target) {
  const std::vector<std::int64_t> named = holder.integers(key).value_or(std::move(fallback));
  if (named.empty() || named.size() > kMostJoinedParts) {
    holder.refuse(key, fmt::format("a drafter reads 1 to {} layers", kMostJoinedParts));
  }
  const int shift = names_outputs ? 1 : 0;
  std::vector<std::int32_t> taps;
  for (const std::int64_t layer : named) {
    if (layer < -shift || layer >= std::ssize(target.layers) - shift) {
      fail(
          "the drafter reads the layers {}, but the model has {} layers; use a drafter that was "
          "trained for this model",
          fmt::join(named, ", "), target.layers.size());
    }
    taps.push_back(static_cast<std::int32_t>(layer) + shift);
  }
  return taps;
}

void check_tap_width(const Config& config, const ModelSpec& drafter, const ModelSpec& target) {
  const std::int32_t width = config.count("target_hidden_size").value_or(drafter.hidden_size);
  if (width == target.hidden_size) return;
  fail(
      "the drafter reads hidden states of width {}, but the model's have {}; use a drafter that "
      "was trained for this model",
      width, target.hidden_size);
}

void read_drafter_vocabulary(const Config& config, const TensorSource& tensors,
                             const ModelSpec& target, ModelSpec& drafter) {
  const bool is_as_wide = drafter.hidden_size == target.hidden_size;
  drafter.body = "";
  drafter.has_tied_embeddings = false;
  drafter.head_size = config.count("draft_vocab_size", drafter.vocab_size);
  drafter.borrows_embeddings = is_as_wide && !tensors.holds("embed_tokens");
  drafter.borrows_head = is_as_wide && !tensors.holds("lm_head") &&
                         drafter.head_size.value_or(drafter.vocab_size) == target.vocab_size;
  drafter.unused_modules = {"t2d", "d2t", "verifier_norm", "verifier_lm_head"};
}

}  // namespace sailfin
