#include "models/drafters/gemma4_assistant.h"

#include <fmt/core.h>

#include <utility>

#include "models/families/gemma4.h"
#include "models/families/settings.h"
#include "models/layers/vocabulary.h"
#include "models/sublayer.h"

namespace sailfin {
namespace {

/// Between the target's width and the assistant's, at both of its ends:
///
///   residual = pre_projection([embedding | features]);  features = post_projection(normed output)
///
/// Each TP rank has the embeddings of its own tokens. Their projections add up to that of the sum,
/// so only the first rank takes the features.
class Projections final : public Sublayer {
 public:
  Projections(Builder& builder, std::int64_t hidden, std::int64_t outer)
      : Sublayer({}),
        takes_features_(builder.partition().tp_rank() == 0),
        is_divided_(builder.partition().tp_size > 1),
        pre_(builder.weight({.name = "pre_projection",
                             .modules = {{"pre_projection", hidden}},
                             .columns = 2 * outer,
                             .column_share = Range{0, takes_features_ ? 2 * outer : outer}})),
        post_(builder.weight({.name = "post_projection",
                              .modules = {{"post_projection", outer}},
                              .columns = hidden})),
        pair_(builder.buffer({"joined", 2 * outer})) {}

  SublayerInput input() const override { return {}; }

  void add_stages(Stages& stages) const override {
    stages.add([this](MicroBatch& batch) {
      Matrix input = batch.input.matrix();
      if (takes_features_) {
        JoinRowsArgs pair = {batch.rows_of(pair_)};
        pair.add(input);
        pair.add(batch.features);
        batch.ops.join_rows(batch.context, pair);
        input = pair.output;
      }
      const HiddenStates& states = batch.states;
      batch.ops.linear(batch.context,
                       {input, pre_, is_divided_ ? states.partial : states.residual});
      batch.output = is_divided_ ? states.partial : Matrix();
    });
    stages.after_norm.emplace_back([this](MicroBatch& batch) {
      if (takes_features_)
        batch.ops.linear(batch.context, {batch.states.normed, post_, batch.features});
    });
  }

 private:
  bool takes_features_;
  bool is_divided_;
  const Weight* pre_;
  const Weight* post_;
  RowBuffer pair_;
};

struct ProjectionsSpec {
  std::int32_t outer = 0;

  static std::optional<std::string> obstacle(const Partition& /*partition*/) {
    return std::nullopt;
  }
  std::unique_ptr<Sublayer> build(Builder& builder, const std::string& /*layer*/) const {
    return std::make_unique<Projections>(builder, builder.model().hidden_size, outer);
  }
};

}  // namespace

bool is_gemma4_assistant(const Config& config) {
  const std::optional<std::string> type = config.text("model_type");
  return type == "gemma4_assistant" || type == "gemma4_unified_assistant";
}

DraftModelSpec describe_gemma4_assistant(const Config& config, const ModelSpec& target) {
  for (const auto& [key, size] : {std::pair("backbone_hidden_size", target.hidden_size),
                                  std::pair("vocab_size", target.vocab_size)}) {
    if (config.required_count(key, INT32_MAX) == size) continue;
    config.refuse(key, fmt::format("the model's is {}; use its own assistant", size));
  }
  if (config.integer("hidden_size_per_layer_input").value_or(0) != 0)
    config.refuse("hidden_size_per_layer_input", "an assistant has none");
  ModelSpec model = describe_gemma4_reading(config, target);
  model.architecture = "Gemma4AssistantForCausalLM";
  model.layers.front().insert(model.layers.front().begin(), ProjectionsSpec{target.hidden_size});
  model.borrows_embeddings = true;
  model.embedding_size = target.hidden_size;
  model.embedding_scale = target.embedding_scale;
  // Its own table serves only as the head. Some assistants score just a few clusters of that, to
  // save time, and the best of all tokens is as good a draft.
  if (std::exchange(model.has_tied_embeddings, false))
    model.head_module = model.embeddings_module();
  model.unused_modules.insert(model.unused_modules.end(),
                              {model.embeddings_module(), kHeadModule, "masked_embedding"});
  model.logit_cap = 0;
  return {.model = std::move(model),
          .taps = {static_cast<std::int32_t>(target.layers.size())},
          .reads_target_cache = true};
}

}  // namespace sailfin
