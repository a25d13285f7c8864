// An EAGLE-3 head is a small Llama or Qwen3 whose first attention is twice as wide:
//
//   g = fc([taps of the target]), or the head's own output of the pass before
//   x = g + attention([input_layernorm(embedding), hidden_norm(g)])

#include "models/drafters/eagle3.h"

#include <fmt/format.h>

#include <algorithm>
#include <string>

#include "core/error.h"
#include "models/families/llama_like.h"
#include "models/families/settings.h"

namespace sailfin {
namespace {

struct EagleAttentionSpec : AttentionSpec {
  std::int32_t taps = 0;
  std::int32_t tap_width = 0;
  bool norms_each_tap = false;
  bool norms_all_taps = false;
  /// Whether hidden_norm(g) takes the place of g in the residual.
  bool has_normed_residual = false;

  // NOLINTNEXTLINE(bugprone-derived-method-shadowing-base-method): SublayerSpec knows the type.
  std::unique_ptr<Sublayer> build(Builder& builder, const std::string& layer) const;
};

/// Sets matrices side by side, from a stack in which each has room for a whole step.
class Joiner {
 public:
  Joiner(Builder& builder, std::string_view name, int parts, std::int64_t width)
      : parts_(parts),
        width_(width),
        most_rows_(builder.options().limits.rows),
        joined_(builder.buffer({name, parts * width})),
        order_(builder.upload_lazily([this] {
          std::vector<std::int32_t> order(parts_ * most_rows_);
          for (int i = 0; i < std::ssize(order); ++i)
            order[i] = i % parts_ * most_rows_ + i / parts_;
          return order;
        })) {}

  Matrix part(const Matrix& stack, int index, std::int64_t rows) const {
    return narrowed(stack, width_).slice(index * most_rows_, rows);
  }

  Matrix join(const MicroBatch& batch, const Matrix& stack) const {
    const Matrix joined = batch.rows_of(joined_);
    batch.ops.gather_rows(batch.context, {part(stack, 0, parts_ * most_rows_), order_,
                                          part(joined, 0, parts_ * joined.rows)});
    return joined;
  }

 private:
  int parts_;
  std::int64_t width_;
  std::int64_t most_rows_;
  RowBuffer joined_;
  const std::int32_t* order_;
};

AttentionParts widened(AttentionParts parts) {
  parts.qkv.columns *= 2;
  return parts;
}

/// The decoder gives it the normed embedding, and it replaces the residual. Steps come whole.
class EagleAttention final : public Attention {
 public:
  EagleAttention(Builder& builder, const std::string& layer, const EagleAttentionSpec& spec)
      : Attention(builder, layer, spec, widened({builder, layer, spec})),
        has_normed_residual_(spec.has_normed_residual),
        hidden_norm_(builder.norm(layer + ".hidden_norm", builder.model().hidden_size, spec.norm)),
        fc_(builder.weight({.name = "fc",
                            .modules = {{"fc", builder.model().hidden_size}},
                            .columns = std::int64_t{spec.taps} * spec.tap_width})),
        taps_(builder, "taps", spec.taps, spec.tap_width),
        pair_(builder, "pair", 2, builder.model().hidden_size) {
    const std::int64_t all_taps = std::int64_t{spec.taps} * spec.tap_width;
    for (int tap = 0; spec.norms_each_tap && tap < spec.taps; ++tap) {
      tap_norms_.push_back(builder.norm(fmt::format("fc_norm.{}", tap), spec.tap_width, spec.norm));
    }
    if (spec.norms_all_taps) input_norm_ = builder.norm("input_norm", all_taps, spec.norm);
    const bool norms_taps = spec.norms_each_tap || spec.norms_all_taps;
    spare_ = builder.buffer({"spare", std::max(norms_taps ? all_taps : 0,
                                               std::int64_t{2} * builder.model().hidden_size)});
  }

  SublayerInput input() const override { return {}; }

  void add_stages(Stages& stages) const override {
    stages.add([this](MicroBatch& batch) { pair_up(batch); });
    Attention::add_stages(stages);
  }

 private:
  void pair_up(MicroBatch& batch) const {
    const Matrix& residual = batch.states.residual;
    const Features& features = batch.args.features;
    const auto copy = [&](const Matrix& input, const Matrix& output) {
      batch.ops.gather_rows(batch.context, {.input = input, .output = output});
    };
    if (features.are_taps) {
      batch.ops.linear(batch.context, {joined_taps(batch, features.matrix), fc_, residual});
    } else {
      copy(features.matrix, residual);
    }
    const Matrix stack = batch.rows_of(spare_);
    const Matrix normed = pair_.part(stack, 1, residual.rows);
    copy(batch.input.matrix(), pair_.part(stack, 0, residual.rows));
    batch.ops.add_norm(batch.context, {{}, residual, hidden_norm_, normed});
    if (has_normed_residual_) copy(normed, residual);
    batch.input = pair_.join(batch, stack);
  }

  Matrix joined_taps(const MicroBatch& batch, const Matrix& stack) const {
    const Matrix spare = batch.rows_of(spare_);
    for (int tap = 0; tap < std::ssize(tap_norms_); ++tap) {
      batch.ops.add_norm(batch.context, {{},
                                         taps_.part(stack, tap, spare.rows),
                                         tap_norms_[tap],
                                         taps_.part(spare, tap, spare.rows)});
    }
    const Matrix joined = taps_.join(batch, tap_norms_.empty() ? stack : spare);
    if (input_norm_.scale == nullptr) return joined;
    const Matrix normed = narrowed(spare, joined.columns);
    batch.ops.add_norm(batch.context, {{}, joined, input_norm_, normed});
    return normed;
  }

  bool has_normed_residual_;
  RmsNorm hidden_norm_;
  const Weight* fc_;
  Joiner taps_;
  Joiner pair_;
  std::vector<RmsNorm> tap_norms_;
  RmsNorm input_norm_;
  RowBuffer spare_;
};

std::unique_ptr<Sublayer> EagleAttentionSpec::build(Builder& builder,
                                                    const std::string& layer) const {
  return std::make_unique<EagleAttention>(builder, layer, *this);
}

constexpr std::string_view kTapsKey = "eagle_aux_hidden_state_layer_ids";

/// speculators names a layer's input, and the others a layer's output.
std::vector<std::int32_t> read_taps(const Config& config, const std::optional<Config>& extras,
                                    std::int32_t layers) {
  const bool names_outputs = extras && extras->has(kTapsKey);
  const Config& holder = names_outputs ? *extras : config;
  const std::vector<std::int64_t> named =
      holder.integers(kTapsKey).value_or(std::vector<std::int64_t>{2, layers / 2, layers - 3});
  constexpr std::size_t kMostTaps = 16;
  if (named.empty() || named.size() > kMostTaps) {
    holder.refuse(kTapsKey, fmt::format("a head reads 1 to {} layers", kMostTaps));
  }
  std::vector<std::int32_t> taps;
  for (const std::int64_t layer : named) {
    if (layer < (names_outputs ? -1 : 0) || layer >= layers - (names_outputs ? 1 : 0)) {
      fail(
          "the drafter reads the layers {}, but the model has {} layers; use a drafter that was "
          "trained for this model",
          fmt::join(named, ", "), layers);
    }
    taps.push_back(static_cast<std::int32_t>(layer) + (names_outputs ? 1 : 0));
  }
  return taps;
}

LlamaLike read_layers(const Config& config) {
  const bool is_qwen3 = config.one_of("model_type", {"llama", "qwen3"}) == "qwen3";
  LlamaLike parts = read_llama_like(
      config,
      is_qwen3 ? FamilyDefaults{.max_position_embeddings = 32'768, .kv_heads = 32, .head_dim = 128}
               : FamilyDefaults{.max_position_embeddings = 2048, .may_rotate_partly = true});
  parts.attention.has_qkv_bias = config.flag("attention_bias").value_or(false);
  parts.attention.has_output_bias = parts.attention.has_qkv_bias;
  parts.attention.has_qk_norm = is_qwen3;
  parts.mlp.has_bias = config.flag("mlp_bias").value_or(false);
  return parts;
}

}  // namespace

bool is_eagle3(const Config& config) {
  const auto names_eagle3 = [](const std::string& name) {
    return name.find("Eagle3") != std::string::npos;
  };
  return config.text("speculators_model_type") == "eagle3" || config.has("eagle_config") ||
         (config.has("draft_vocab_size") && !config.has("speculators_model_type") &&
          !config.has("dflash_config")) ||
         std::ranges::any_of(config.texts("architectures").value_or(std::vector<std::string>()),
                             names_eagle3);
}

DraftModelSpec describe_eagle3(const Config& config, const TensorSource& tensors,
                               const ModelSpec& target) {
  const Config layers = config.section("transformer_layer_config").value_or(config);
  const std::optional<Config> extras = config.section("eagle_config");
  const auto is_on = [&](std::string_view key) {
    return (extras && extras->has(key) ? *extras : config).flag(key).value_or(false);
  };
  if (extras && extras->flag("use_aux_hidden_state") == false) {
    extras->refuse("use_aux_hidden_state", "only heads that read the model's layers are supported");
  }

  const LlamaLike parts = read_layers(layers);
  const std::int32_t window =
      layers.has("layer_types") ? layers.count("sliding_window").value_or(0) : 0;
  const std::vector<std::int32_t> windows = read_windows(layers, window, 0, parts.model);
  DraftModelSpec draft = {
      .model = parts.stack(windows),
      .taps = read_taps(config, extras, static_cast<std::int32_t>(target.layers.size())),
      .feeds_back_normed = is_on("norm_output")};
  ModelSpec& model = draft.model;
  EagleAttentionSpec first = {parts.attention,
                              static_cast<std::int32_t>(draft.taps.size()),
                              config.count("target_hidden_size").value_or(model.hidden_size),
                              is_on("fc_norm") || is_on("use_aux_norm"),
                              is_on("norm_before_fc"),
                              is_on("norm_before_residual")};
  first.window = windows.front();
  if (first.tap_width != target.hidden_size) {
    fail(
        "the drafter reads hidden states of width {}, but the model's have {}; use a drafter that "
        "was trained for this model",
        first.tap_width, target.hidden_size);
  }
  model.layers.front().front() = first;

  model.architecture = "EAGLE-3";
  model.body = "";
  if (tensors.holds("midlayer")) model.first_layer_module = "midlayer";
  model.has_tied_embeddings = false;
  model.borrows_embeddings =
      !tensors.holds("embed_tokens") && model.hidden_size == target.hidden_size;
  model.head_size = config.count("draft_vocab_size", model.vocab_size).value_or(model.vocab_size);
  model.unused_modules = {"t2d", "d2t", "verifier_norm", "verifier_lm_head"};
  return draft;
}

}  // namespace sailfin
