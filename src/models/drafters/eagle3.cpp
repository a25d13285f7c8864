// An EAGLE-3 head is a small Llama or Qwen3 whose first attention is twice as wide. With the
// features g:
//
//   x = g + attention([input_layernorm(embedding), hidden_norm(g)])

#include "models/drafters/eagle3.h"

#include <string>

#include "models/drafters/drafter_config.h"
#include "models/drafters/tap_projection.h"

namespace sailfin {
namespace {

struct EagleAttentionSpec : AttentionSpec {
  TapProjectionSpec projection;
  /// Whether hidden_norm(g) takes the place of g in the residual.
  bool has_normed_residual = false;

  // NOLINTNEXTLINE(bugprone-derived-method-shadowing-base-method): SublayerSpec knows the type.
  std::unique_ptr<Sublayer> build(Builder& builder, const std::string& layer) const;
};

AttentionParts widened(AttentionParts parts) {
  parts.qkv.columns *= 2;
  return parts;
}

/// The decoder gives it the normed embedding, and it replaces the residual.
class EagleAttention final : public Attention {
 public:
  EagleAttention(Builder& builder, const std::string& layer, const EagleAttentionSpec& spec)
      : Attention(builder, layer, spec, widened({builder, layer, spec})),
        has_normed_residual_(spec.has_normed_residual),
        hidden_norm_(builder.norm(layer + ".hidden_norm", builder.model().hidden_size, spec.norm)),
        projection_(builder, spec.projection),
        pair_(builder.buffer({"joined", std::int64_t{2} * builder.model().hidden_size})) {}

  SublayerInput input() const override { return {}; }

  void add_stages(Stages& stages) const override {
    stages.for_taps.emplace_back([this](MicroBatch& batch) { projection_.run(batch); });
    stages.add([this](MicroBatch& batch) { pair_up(batch); });
    Attention::add_stages(stages);
  }

 private:
  void pair_up(MicroBatch& batch) const {
    JoinRowsArgs pair = {batch.rows_of(pair_)};
    pair.add(batch.input.matrix());
    pair.add(batch.features, hidden_norm_);
    batch.ops.join_rows(batch.context, pair);
    batch.input = pair.output;
    if (has_normed_residual_) {
      batch.ops.add_norm(batch.context, {{}, batch.features, hidden_norm_, batch.states.residual});
    } else {
      batch.states.residual = batch.features;
    }
  }

  bool has_normed_residual_;
  RmsNorm hidden_norm_;
  TapProjection projection_;
  RowBuffer pair_;
};

std::unique_ptr<Sublayer> EagleAttentionSpec::build(Builder& builder,
                                                    const std::string& layer) const {
  return std::make_unique<EagleAttention>(builder, layer, *this);
}

}  // namespace

bool is_eagle3(const Config& config) {
  return config.text("speculators_model_type") == "eagle3" || config.has("eagle_config") ||
         config.has("draft_vocab_size") || architecture_with(config, "Eagle3");
}

DraftModelSpec describe_eagle3(const Config& config, const TensorSource& tensors,
                               const ModelSpec& target) {
  const std::optional<Config> extras = config.section("eagle_config");
  const auto is_extra = [&](std::string_view key) { return extras && extras->has(key); };
  const auto is_on = [&](std::string_view key) {
    return (is_extra(key) ? *extras : config).flag(key).value_or(false);
  };
  if (extras && extras->flag("use_aux_hidden_state") == false) {
    extras->refuse("use_aux_hidden_state", "only heads that read the model's layers are supported");
  }

  const Config layers = layer_config(config);
  const LlamaLike parts = read_drafter_layers(layers, /*may_see_ahead=*/false);
  const std::vector<std::int32_t> windows = read_drafter_windows(layers, parts.model);
  constexpr std::string_view kTaps = "eagle_aux_hidden_state_layer_ids";
  const std::int64_t depth = std::ssize(target.layers);
  DraftModelSpec draft = {.model = parts.stack(windows),
                          .taps = read_taps(is_extra(kTaps) ? *extras : config, kTaps,
                                            {2, depth / 2, depth - 3}, is_extra(kTaps), target),
                          .feeds_back_normed = is_on("norm_output")};
  ModelSpec& model = draft.model;
  check_tap_width(config, model, target);
  EagleAttentionSpec first = {parts.attention,
                              {.taps = static_cast<std::int32_t>(draft.taps.size()),
                               .tap_width = target.hidden_size,
                               .norm = model.norm,
                               .norms_each_tap = is_on("fc_norm") || is_on("use_aux_norm"),
                               .norms_all_taps = is_on("norm_before_fc")},
                              is_on("norm_before_residual")};
  first.window = windows.front();
  model.layers.front().front() = first;

  model.architecture = "EAGLE-3";
  if (tensors.holds("midlayer")) model.first_layer_module = "midlayer";
  read_drafter_vocabulary(config, tensors, target, model);
  return draft;
}

}  // namespace sailfin
