#include "models/pooling/pooling_spec.h"

#include <algorithm>
#include <array>
#include <string>

#include "core/error.h"
#include "models/families/families.h"
#include "models/families/settings.h"
#include "models/layers/attention.h"

namespace sailfin {
namespace {

constexpr std::string_view kClassifier = "ForSequenceClassification";

PoolingSpec describe_encoder(const Config& config, bool is_roberta) {
  config.expect_text("position_embedding_type", "absolute");
  for (const char* key : {"is_decoder", "add_cross_attention"}) {
    if (config.is_set(key)) config.refuse(key, "only encoders of this family are supported");
  }
  ModelSpec model = {.saved_type = read_saved_type(config),
                     .vocab_size = config.required_count("vocab_size", kMostTokens),
                     .hidden_size = config.required_count("hidden_size", kMostWidth)};
  model.layers.resize(config.required_count("num_hidden_layers", kMostLayers));
  model.may_drop_layers = config.is_overridden("num_hidden_layers");
  model.norm.epsilon = config.positive_number("layer_norm_eps").value_or(1e-12);
  const auto activation = config.one_of("hidden_act", {"gelu", "gelu_new", "gelu_pytorch_tanh"});
  BertSpec bert = {.heads = config.required_count("num_attention_heads", kMostHeads),
                   .intermediate_size = config.required_count("intermediate_size", kMostWidth),
                   .positions = config.count("max_position_embeddings", kMostWidth).value_or(512),
                   .token_types = config.count("type_vocab_size", kMostHeads).value_or(2),
                   .gelu = activation.value_or("gelu") == "gelu" ? Gelu::kErf : Gelu::kTanh};
  if (model.hidden_size % bert.heads != 0) {
    config.refuse("num_attention_heads",
                  fmt::format("it must divide hidden_size, {}", model.hidden_size));
  }
  model.max_length = bert.positions;
  if (is_roberta) {
    bert.padding_token = read_up_to(config, "pad_token_id", kMostTokens, 1);
    model.max_length -= *bert.padding_token + 1;
    if (model.max_length < 1)
      config.refuse("max_position_embeddings", "positions start after pad_token_id");
  }
  return {.model = model, .bert = bert, .pooling = Pooling::kFirst};
}

PoolingSpec describe_bert(const Config& config) { return describe_encoder(config, false); }
PoolingSpec describe_roberta(const Config& config) { return describe_encoder(config, true); }

template <ModelSpec (*kDescribe)(const Config&)>
PoolingSpec describe_decoder(const Config& config) {
  ModelSpec model = kDescribe(config);
  for (const LayerSpec& layer : model.layers) {
    const AttentionSpec& attention = *layer.front().as<AttentionSpec>();
    // Packed attention has no window, and a text that fits in one needs none.
    if (attention.window > 0) model.max_length = std::min(model.max_length, attention.window);
    if (attention.rope.width % attention.head_dim != 0) {
      config.refuse("partial_rotary_factor", "a model that pools must turn whole heads");
    }
  }
  return {.model = model, .pooling = Pooling::kLast};
}

struct Family {
  /// What the names of its architectures start with.
  std::string_view name;
  std::string_view model_type;
  /// The ending of the one that has a language model's head.
  std::string_view language_model;
  PoolingSpec (*describe)(const Config&);

  bool has(std::string_view architecture) const {
    if (!architecture.starts_with(name)) return false;
    const std::string_view ending = architecture.substr(name.size());
    return ending == "Model" || ending == kClassifier || ending == language_model;
  }
};

constexpr std::string_view kGenerator = "ForCausalLM";
constexpr auto kFamilies = std::to_array<Family>({
    {"Bert", "bert", "ForMaskedLM", describe_bert},
    {"Roberta", "roberta", "ForMaskedLM", describe_roberta},
    {"XLMRoberta", "xlm-roberta", "ForMaskedLM", describe_roberta},
    {"Llama", "llama", kGenerator, describe_decoder<describe_llama>},
    {"Mistral", "mistral", kGenerator, describe_decoder<describe_mistral>},
    {"Qwen2", "qwen2", kGenerator, describe_decoder<describe_qwen2>},
    {"Qwen3", "qwen3", kGenerator, describe_decoder<describe_qwen3>},
});

/// Without the key, what the model's type implies.
std::string architecture_of(const Config& config) {
  if (config.is_set("architectures")) return config.texts("architectures")->front();
  const auto* family =
      std::ranges::find(kFamilies, config.text("model_type").value_or(""), &Family::model_type);
  return family == kFamilies.end() ? "" : fmt::format("{}{}", family->name, family->language_model);
}

const Family* find_family(std::string_view architecture) {
  const auto* family =
      std::ranges::find_if(kFamilies, [&](const Family& one) { return one.has(architecture); });
  return family == kFamilies.end() ? nullptr : family;
}

void check_one_label(const Config& config) {
  const auto labels = config.section("id2label");
  const std::int64_t count =
      labels ? std::ssize(labels->keys()) : config.count("num_labels").value_or(2);
  if (count == 1) return;
  config.refuse(
      labels ? "id2label" : "num_labels",
      fmt::format("a reranker has one label, and classifiers with {} are not supported", count));
}

}  // namespace

bool names_pooling_model(const Config& config) {
  const std::string architecture = architecture_of(config);
  return find_family(architecture) != nullptr && !architecture.ends_with(kGenerator);
}

PoolingSpec describe_pooling_model(const Config& config) {
  const std::string architecture = architecture_of(config);
  const Family* family = find_family(architecture);
  if (family == nullptr) {
    std::string names;
    for (const Family& known : kFamilies)
      names += fmt::format("{}{}", names.empty() ? "" : ", ", known.name);
    config.refuse(config.is_set("architectures") ? "architectures" : "model_type",
                  "the families that embed or rerank are " + names);
  }
  // Some models of other kinds borrow a family's name, and bring their own code.
  config.expect_text("model_type", family->model_type);
  PoolingSpec spec = family->describe(config);
  spec.model.architecture = architecture;
  spec.has_classifier = architecture.ends_with(kClassifier) && !config.has("classifier_from_token");
  if (spec.has_classifier) check_one_label(config);
  return spec;
}

}  // namespace sailfin
