#include "engine/pooling/pooling_source.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <array>
#include <string_view>
#include <utility>

#include "core/error.h"
#include "engine/config/lora_options.h"
#include "engine/config/model_loading.h"
#include "engine/config/speculation.h"
#include "engine/memory/memory_plan.h"
#include "text/template/parsed_conversation.h"

namespace sailfin {
namespace {

// A GPU's GEMMs of a small model need many rows. A CPU's activations should stay in its caches.
constexpr StepLimits kGpuStep = {.rows = 16384, .sequences = 1024};
constexpr StepLimits kCpuStep = {.rows = 1024, .sequences = 256};

/// --pooler-config, in vLLM's shape.
struct PoolerOverrides {
  std::optional<Pooling> pooling;
  std::optional<bool> uses_activation;
  std::optional<std::int32_t> dimensions;
};

PoolerOverrides read_pooler_config(const std::string& text) {
  constexpr const char* kFlag = "--pooler-config";
  if (text.empty()) return {};
  Json object = parse_json(text, kFlag);
  if (!object.is_object())
    fail("{} must be a JSON object, such as {{\"pooling_type\": \"MEAN\"}}", kFlag);
  const Config config(std::move(object), kFlag);
  config.refuse_other_keys({"pooling_type seq_pooling_type use_activation normalize dimensions"});
  PoolerOverrides overrides = {
      .uses_activation = config.flag(config.spelling("use_activation", "normalize")),
      .dimensions = config.count("dimensions")};
  if (const auto name = config.one_of(config.spelling("pooling_type", "seq_pooling_type"),
                                      {"CLS", "LAST", "MEAN", "MAX"})) {
    overrides.pooling = name == "CLS"    ? Pooling::kFirst
                        : name == "LAST" ? Pooling::kLast
                        : name == "MEAN" ? Pooling::kMean
                                         : Pooling::kMax;
  }
  return overrides;
}

bool converts(const EngineOptions& options) {
  return options.convert == "embed" || options.convert == "classify";
}

void refuse_generation_options(const EngineOptions& options) {
  const Speculation speculation = read_speculation(options);
  const auto asked = std::to_array<std::pair<bool, std::string_view>>({
      {options.tensor_parallel_size > 1, "--tensor-parallel-size"},
      {options.enable_expert_parallel, "--enable-expert-parallel"},
      {options.enable_dp_attention, "--enable-dp-attention"},
      {options.nnodes > 1, "--nnodes"},
      {!speculation.is_default && speculation.method != DraftMethod::kNone, "--speculative-config"},
      {options.kv_cache_dtype != "auto", "--kv-cache-dtype"},
      {options.kv_offloading_size.value_or(options.hicache_ratio.value_or(0)) > 0,
       "--kv-offloading-size"},
  });
  if (lora_limits_of(options).slots > 0) {
    fail("a model that embeds or reranks takes no LoRA adapters; merge the adapter into the model");
  }
  for (const auto& [is_asked, flag] : asked) {
    if (!is_asked) continue;
    fail(
        "{} does not go with a model that embeds or reranks, which runs on one device without a KV "
        "cache; leave it out, and use --data-parallel-size for more GPUs",
        flag);
  }
}

/// vLLM's `classifier_from_token` names the token for "no" first.
std::vector<std::int32_t> scored_tokens_of(const PoolingSource& source) {
  constexpr std::string_view kKey = "classifier_from_token";
  const Config& file = source.file;
  if (!file.has(kKey) && !source.sentence.scored_tokens.empty())
    return source.sentence.scored_tokens;
  if (!file.has(kKey) && (source.options.convert != "classify" || source.spec.has_classifier))
    return {};
  const auto names = file.texts(kKey).value_or(std::vector<std::string>{"no", "yes"});
  if (names.size() != 2) file.refuse(kKey, R"(it must name two tokens, such as ["no", "yes"])");
  std::vector<std::int32_t> tokens;
  for (const std::string& name : {names[1], names[0]}) {
    const Tokenizer* tokenizer = source.text.tokenizer();
    const auto token = tokenizer != nullptr ? tokenizer->find_token(name) : std::nullopt;
    if (!token)
      file.refuse(kKey, fmt::format("scores need the token {:?}, which the tokenizer lacks", name));
    tokens.push_back(*token);
  }
  return tokens;
}

void choose_head(PoolingSource& source) {
  PoolingSpec& spec = source.spec;
  if (source.options.convert == "embed" ||
      (source.sentence.pooling && source.options.convert != "classify")) {
    spec.has_classifier = false;
    return;
  }
  if (spec.bert && !spec.has_classifier &&
      (source.options.convert == "classify" || !source.sentence.scored_tokens.empty())) {
    fail("{} has no head that scores; name a cross-encoder's checkpoint", spec.model.architecture);
  }
  if (!spec.bert) spec.scored_tokens = scored_tokens_of(source);
  for (const std::int32_t token : spec.scored_tokens) {
    if (token < spec.model.vocab_size) continue;
    fail("the score is the logit of token {}, but the model has {} tokens", token,
         spec.model.vocab_size);
  }
}

/// As sentence-transformers has saved it over the years.
bool takes_sigmoid(const PoolingSource& source) {
  std::optional<std::string> name = source.sentence.activation;
  if (const auto section = source.file.section("sentence_transformers"); section && !name)
    name = section->text("activation_fn");
  if (!name) name = source.file.text("sbert_ce_default_activation_function");
  if (!name || name->ends_with(".Sigmoid")) return true;
  if (name->ends_with(".Identity")) return false;
  fail(
      "the model's scores go through {:.200}, and only Sigmoid and Identity are supported; choose "
      "with --pooler-config '{{\"use_activation\": false}}'",
      *name);
}

/// One that is made for other roles would give every text the same result.
void check_template(const PoolingSource& source) {
  std::vector<Message> messages = {{.role = "user", .content = "First probe"}};
  if (source.spec.scores()) {
    messages = {{.role = "query", .content = "First probe"},
                {.role = "document", .content = "Second probe"}};
  }
  std::string prompt;
  std::string reason;
  try {
    prompt = source.text.render(
        {.messages = messages, .variables = Json::parse(source.sentence.template_variables)});
  } catch (const RequestError& error) {
    reason = fmt::format(" ({})", error.what());
  }
  for (const Message& message : messages) {
    if (prompt.find(message.content) != std::string::npos) continue;
    fail(
        "the chat template does not print the content of a message whose role is {}{}; pass one "
        "that does to --chat-template",
        message.role, reason);
  }
}

DType type_for(const PoolingSource& source, bool is_cpu) {
  if (const auto asked = parse_dtype(source.options.dtype)) return *asked;
  const DType saved = source.spec.model.saved_type.value_or(DType::kFloat32);
  if (saved != DType::kFloat32 || is_cpu) return saved;
  // An encoder norms every sum, so its values stay within float16, which is more exact.
  return source.spec.bert ? DType::kFloat16 : DType::kBFloat16;
}

}  // namespace

void check_pooling_options(const EngineOptions& options) {
  if (options.runner != "auto" && options.runner != "generate" && options.runner != "pooling") {
    fail("--runner is '{}'; use auto, generate or pooling", options.runner);
  }
  if (options.convert != "auto" && options.convert != "none" && !converts(options)) {
    fail("--convert is '{}'; use auto, none, embed or classify", options.convert);
  }
  if (options.runner == "generate" && converts(options)) {
    fail("--convert {} and --runner generate do not go together; leave one out", options.convert);
  }
  read_pooler_config(options.pooler_config);
}

bool is_pooling(const EngineOptions& options, const std::filesystem::path& folder) {
  if (options.runner == "pooling" || converts(options)) return true;
  if (options.runner == "auto" &&
      (has_sentence_files(folder) ||
       names_pooling_model(read_config(folder, options.hf_overrides)))) {
    return true;
  }
  if (!options.pooler_config.empty())
    fail("--pooler-config needs a model that pools; add --runner pooling");
  return false;
}

PoolingSource::PoolingSource(EngineOptions given, std::filesystem::path where)
    : options(std::move(given)),
      folder(std::move(where)),
      file(read_config(folder, options.hf_overrides)),
      sentence(read_sentence_files(folder)),
      text(folder, parse_load_format(options.load_format), read_template_overrides(options)),
      spec(describe_pooling_model(file)) {
  refuse_generation_options(options);
  choose_head(*this);
  const PoolerOverrides overrides = read_pooler_config(options.pooler_config);
  spec.pooling = overrides.pooling.value_or(sentence.pooling.value_or(spec.pooling));
  uses_activation = overrides.uses_activation ? *overrides.uses_activation
                    : spec.scores()           ? takes_sigmoid(*this)
                                              : sentence.normalizes || !sentence.pooling;
  // As in vLLM, the flag does not reach the texts that are embedded.
  uses_template = sentence.uses_template || (spec.scores() && !options.chat_template.empty());
  if (uses_template && text.tokenizer() != nullptr) check_template(*this);

  const ModelSpec& model = spec.model;
  dimensions = overrides.dimensions.value_or(sentence.dimensions.value_or(model.hidden_size));
  if (dimensions > model.hidden_size) {
    fail("embeddings are to have {} dimensions, but the model has {}", dimensions,
         model.hidden_size);
  }
  allowed_dimensions = file.integers("matryoshka_dimensions");
  if (!allowed_dimensions && file.flag("is_matryoshka") == false) allowed_dimensions.emplace();
  check_max_model_len(options, model);
  max_length = options.max_model_len.value_or(
      std::min(model.max_length, sentence.max_length.value_or(model.max_length)));
}

std::unique_ptr<TensorSource> PoolingSource::open_weights() const {
  return sailfin::open_weights(options, folder, file);
}

std::string PoolingSource::description() const {
  constexpr std::array kRows = {"the first token", "the last token", "the mean of the tokens",
                                "the maximum of the tokens"};
  const char* const rows = kRows.at(static_cast<std::size_t>(spec.pooling));
  if (spec.scores())
    return fmt::format("scores from {}, {}", rows,
                       uses_activation ? "after a sigmoid" : "as logits");
  return fmt::format("embeddings of {} values from {}, {}normalized", dimensions, rows,
                     uses_activation ? "" : "not ");
}

PoolingPlan plan_pooling(const PoolingSource& source, std::span<const PlannedDevice> devices) {
  const EngineOptions& options = source.options;
  const Planner& planner = *devices.front().planner;
  const bool is_cpu = planner.kind() == DeviceKind::kCpu;
  const StepLimits& defaults = is_cpu ? kCpuStep : kGpuStep;
  PoolingPlan plan = {.step_rows = options.max_num_batched_tokens.value_or(defaults.rows)};
  plan.model = {.planner = &planner,
                .type = type_for(source, is_cpu),
                .limits = {.rows = std::max(plan.step_rows, source.max_length),
                           .sequences = std::min(options.max_num_seqs.value_or(defaults.sequences),
                                                 plan.step_rows)},
                .max_length = source.max_length};
  plan.footprint = check_pooling_model(source.spec, *source.open_weights(), plan.model);
  // A CPU's buffers take memory only as far as steps fill them.
  const std::size_t needed = plan.footprint.weight_bytes + (is_cpu ? 0 : plan.footprint.step_bytes);
  for (const PlannedDevice& device : devices) {
    const std::size_t room = device.memory.available / device.place.sharers;
    if (needed <= room) continue;
    plan.shortage = fmt::format(
        "the model needs {}, of which {} are weights, and {} has {} free; lower --max-model-len "
        "and --max-num-batched-tokens, or quantize it",
        show_bytes(needed), show_bytes(plan.footprint.weight_bytes), device.description,
        show_bytes(room));
  }
  return plan;
}

}  // namespace sailfin
