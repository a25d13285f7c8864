#include "models/drafters/dflash.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "core/error.h"
#include "models/drafters/dflash_layers.h"
#include "models/drafters/drafter_config.h"
#include "models/families/settings.h"

namespace sailfin {
namespace {

enum class Method : std::uint8_t { kDflash, kDflash2, kDspark };

constexpr std::string_view kSpeculatorsKey = "speculators_model_type";

/// The keys of the method, which may be in a section of their own.
class MethodConfig {
 public:
  explicit MethodConfig(const Config& config)
      : config_(config), section_(config.section("dflash_config")) {}

  const Config& at(std::string_view key) const {
    return section_ && section_->has(key) ? *section_ : config_;
  }
  std::optional<bool> flag(std::string_view key) const { return at(key).flag(key); }
  std::optional<std::int32_t> count(std::string_view key, std::int32_t most = kMostWidth) const {
    return at(key).count(key, most);
  }
  bool is_speculators() const { return config_.has(kSpeculatorsKey); }

 private:
  const Config& config_;
  std::optional<Config> section_;
};

Method method_of(const Config& config) {
  using enum Method;
  if (const auto type = config.one_of(kSpeculatorsKey, {"dflash", "dflash2", "dspark"})) {
    if (type == "dspark") return kDspark;
    return type == "dflash2" ? kDflash2 : kDflash;
  }
  for (const std::string& name : config.all_texts("architectures")) {
    if (name == "DFlashDraftModel") return kDflash;
    if (name == "DFlash2DraftModel") return kDflash2;
    if (name == "DSparkDraftModel" || name == "Qwen3DSparkModel") return kDspark;
  }
  config.refuse("architectures",
                "of the block drafters only DFlashDraftModel, DFlash2DraftModel, DSparkDraftModel "
                "and Qwen3DSparkModel are supported");
}

void refuse_variants(const MethodConfig& keys) {
  for (const char* key : {"input_embedding_scale", "output_multiplier", "attention_value_scale"}) {
    if (keys.at(key).number(key).value_or(1) != 1) keys.at(key).refuse(key, "only 1 is supported");
  }
  for (const char* key :
       {"final_logit_softcapping", "attention_sink_bias", "add_swa_attention_sink_bias"}) {
    if (keys.at(key).is_set(key) && !keys.at(key).equals(key, 0)) {
      keys.at(key).refuse(key, "it is not supported");
    }
  }
  for (const char* key : {"is_neox_style", "use_aux_hidden_state"}) {
    if (keys.flag(key) == false) keys.at(key).refuse(key, "only true is supported");
  }
}

/// z-lab's default: one for each of the drafter's layers, spread over the target.
std::vector<std::int64_t> spread_taps(std::int64_t count, std::int64_t depth) {
  if (count == 1) return {depth / 2};
  std::vector<std::int64_t> taps(count);
  for (std::int64_t i = 0; i < count; ++i) {
    taps[i] =
        std::llrint(1 + static_cast<double>(i * (depth - 4)) / static_cast<double>(count - 1));
  }
  return taps;
}

std::vector<std::int32_t> read_block_taps(const MethodConfig& keys, const ModelSpec& drafter,
                                          const ModelSpec& target) {
  const std::int64_t depth = std::ssize(target.layers);
  if (const auto trained = keys.count("num_target_layers"); trained && *trained != depth) {
    fail(
        "the drafter was trained for a model of {} layers, but this one has {} layers; use a "
        "drafter that was trained for this model",
        *trained, depth);
  }
  const bool names_outputs = !keys.is_speculators();
  const char* key = names_outputs ? "target_layer_ids" : "aux_hidden_state_layer_ids";
  return read_taps(
      keys.at(key), key,
      names_outputs ? spread_taps(std::ssize(drafter.layers), depth) : std::vector<std::int64_t>(),
      names_outputs, target);
}

DraftBlock read_block(const MethodConfig& keys, Method method, const ModelSpec& drafter) {
  constexpr std::string_view kMask = "mask_token_id";
  const std::int64_t mask = keys.at(kMask).integer(kMask).value_or(-1);
  if (mask < 0 || mask >= drafter.vocab_size) {
    keys.at(kMask).refuse(kMask,
                          fmt::format("it must be one of the {} tokens", drafter.vocab_size));
  }
  const DraftBlock block = {
      .rows = keys.count("block_size").value_or(keys.is_speculators() ? 8 : 16),
      .mask_token = static_cast<std::int32_t>(mask),
      .first_row = keys.flag("sample_from_anchor").value_or(method == Method::kDspark) ? 0 : 1};
  if (block.rows <= block.first_row) {
    keys.at("block_size").refuse("block_size", "that leaves no row for a draft");
  }
  return block;
}

bool is_causal(const MethodConfig& keys, Method method, bool has_window) {
  if (keys.is_speculators()) {
    return has_window &&
           !keys.flag("sliding_window_non_causal").value_or(method == Method::kDflash2);
  }
  const bool is_by_layer = !keys.flag("use_swa").value_or(false);
  return keys.flag("is_causal").value_or(keys.flag("causal").value_or(has_window && is_by_layer));
}

/// `use_swa` gives every layer a window, unless `layer_types` gives some of them one.
std::vector<std::int32_t> read_block_windows(const MethodConfig& keys, const Config& layers,
                                             const ModelSpec& drafter) {
  std::vector<std::int32_t> windows = read_drafter_windows(layers, drafter);
  const bool are_all = keys.flag("use_swa") == true && std::ranges::max(windows) == 0;
  const std::optional<std::int32_t> size = keys.count("swa_window_size", INT32_MAX);
  for (std::int32_t& window : windows) {
    if (window > 0 || are_all) window = size ? *size : read_window(layers);
  }
  return windows;
}

ConvolutionSpec read_convolution(const MethodConfig& keys, const ModelSpec& drafter) {
  constexpr std::string_view kGroup = "conv_group_size";
  const ConvolutionSpec spec = {.taps = keys.count("conv_kernel_size", kMostDecodeRows).value_or(2),
                                .group_size = keys.count(kGroup).value_or(16)};
  if (drafter.hidden_size % spec.group_size != 0) {
    keys.at(kGroup).refuse(kGroup, fmt::format("it must divide {}", drafter.hidden_size));
  }
  return spec;
}

DraftChoiceSpec read_choice(const MethodConfig& keys, Method method, const ModelSpec& drafter) {
  constexpr std::int32_t kUsualRank = 256;
  DraftChoiceSpec choice;
  if (method == Method::kDflash2) {
    const int most = std::min(kMostCandidates, drafter.head_size.value_or(drafter.vocab_size) / 2);
    choice.selector_rank = keys.count("selector_rank").value_or(kUsualRank);
    choice.candidates = keys.count("selector_top_k", most).value_or(std::min(most, 16));
  } else if (method == Method::kDspark && !keys.at("markov_rank").equals("markov_rank", 0)) {
    choice.markov_rank = keys.count("markov_rank").value_or(kUsualRank);
    const auto type =
        keys.at("markov_head_type").one_of("markov_head_type", {"vanilla", "gated", "rnn"});
    if (type == "gated") choice.markov_gate = MarkovGate::kGated;
    if (type == "rnn") choice.markov_gate = MarkovGate::kRecurrent;
  }
  return choice;
}

}  // namespace

bool is_dflash(const Config& config) {
  const std::string type = config.text(kSpeculatorsKey).value_or("");
  return type == "dflash" || type == "dflash2" || type == "dspark" || config.has("dflash_config") ||
         architecture_with(config, "DFlash") || architecture_with(config, "DSpark");
}

DraftModelSpec describe_dflash(const Config& config, const TensorSource& tensors,
                               const ModelSpec& target) {
  const Method method = method_of(config);
  const MethodConfig keys(config);
  refuse_variants(keys);
  const Config layers = layer_config(config);
  const LlamaLike parts = read_drafter_layers(layers, /*may_see_ahead=*/true);
  DraftModelSpec draft = {.model = parts.model,
                          .taps = read_block_taps(keys, parts.model, target),
                          .block = read_block(keys, method, parts.model)};
  ModelSpec& model = draft.model;
  check_tap_width(config, model, target);
  read_drafter_vocabulary(config, tensors, target, model);
  model.architecture = method == Method::kDspark ? "DSpark" : "DFlash";
  model.draft_choice = read_choice(keys, method, model);
  // The number of drafts follows what was accepted, not what the drafter expects.
  model.unused_modules.emplace_back("confidence_head");

  const std::vector<std::int32_t> windows = read_block_windows(keys, layers, model);
  for (std::size_t layer = 0; layer < model.layers.size(); ++layer) {
    BlockAttentionSpec attention = {parts.attention};
    attention.has_qk_norm = true;
    attention.window = windows[layer];
    attention.sees_whole_span = !is_causal(keys, method, windows[layer] > 0);
    if (layer == 0) {
      attention.projection = {static_cast<std::int32_t>(draft.taps.size()), target.hidden_size};
    }
    model.layers[layer] = {attention, parts.mlp};
    if (method != Method::kDflash2) continue;
    const ConvolutionSpec convolution = read_convolution(keys, model);
    model.layers[layer] = {ConvolvedSpec{attention, "attention_conv", convolution},
                           ConvolvedSpec{parts.mlp, "mlp_conv", convolution}};
  }
  return draft;
}

}  // namespace sailfin
