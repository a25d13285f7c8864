#include "checkpoint/config/sentence_files.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <limits>

#include "core/error.h"
#include "core/json_field.h"
#include "core/json_text.h"
#include "core/text_file.h"

namespace sailfin {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kModulesFile = "modules.json";
constexpr std::string_view kModelFile = "config_sentence_transformers.json";
constexpr std::string_view kTransformerFile = "sentence_bert_config.json";
constexpr std::string_view kModuleFile = "/config.json";
constexpr std::int32_t kAny = std::numeric_limits<std::int32_t>::max();

/// Such as "1_Pooling".
bool is_module_folder(std::string_view name) {
  const auto is_digit = [](char letter) { return letter >= '0' && letter <= '9'; };
  return !name.empty() && is_digit(name.front()) && std::ranges::all_of(name, [&](char letter) {
    return is_digit(letter) || letter == '_' || ((letter | ' ') >= 'a' && (letter | ' ') <= 'z');
  });
}

JsonField read_module_file(const fs::path& folder, const JsonField& module) {
  const std::string& name = module["path"].text();
  module["path"].require(is_module_folder(name), "a folder such as 1_Pooling");
  return JsonField::read_file(folder / (name + std::string(kModuleFile)));
}

void refuse_other_keys(const JsonField& object, std::string_view known) {
  if (!object.is_present()) return;
  if (const auto key = object.unknown_key({known})) object[*key].refuse("is not supported");
}

/// Older files have a switch for each mode.
Pooling read_pooling_switches(const JsonField& file) {
  const std::map<std::string_view, Pooling> known = {{"pooling_mode_cls_token", Pooling::kFirst},
                                                     {"pooling_mode_lasttoken", Pooling::kLast},
                                                     {"pooling_mode_mean_tokens", Pooling::kMean},
                                                     {"pooling_mode_max_tokens", Pooling::kMax}};
  std::optional<Pooling> pooling;
  for (const auto& [key, value] : file.members()) {
    if (!key.starts_with("pooling_mode_") || !value.is_present() || !value.boolean()) continue;
    if (pooling || !known.contains(key)) {
      value.refuse_value(
          "only one of the first token, the last, the mean and the maximum is supported");
    }
    pooling = known.at(key);
  }
  return pooling.value_or(Pooling::kMean);
}

Pooling read_pooling(const JsonField& file) {
  const JsonField modes = file["pooling_mode"];
  if (!modes.is_present()) return read_pooling_switches(file);
  if (modes.is_array() && modes.size() != 1)
    modes.refuse("must name one mode; several are not supported");
  return (modes.is_array() ? modes[0] : modes)
      .choose<Pooling>({{"cls", Pooling::kFirst},
                        {"lasttoken", Pooling::kLast},
                        {"mean", Pooling::kMean},
                        {"max", Pooling::kMax}});
}

/// The classes have moved between the library's versions, and kept their names.
std::string_view class_of(const JsonField& module) {
  const std::string_view type = module["type"].text();
  return type.starts_with("sentence_transformers.") ? type.substr(type.rfind('.') + 1) : "";
}

void read_modules(const fs::path& folder, SentenceFiles& files) {
  const std::string path = (folder / kModulesFile).string();
  const JsonField list = JsonField::of_file(parse_json(TextFile(path).read_rest(), path), path);
  std::string_view previous;
  for (const JsonField& module : list.items()) {
    const std::string_view name = class_of(module);
    if (name == "Transformer" && previous.empty()) {
      if (!module.text("path").value_or("").empty()) {
        module["path"].refuse_value(
            "the model must lie beside it; save it again with sentence-transformers");
      }
    } else if (name == "Pooling" && previous == "Transformer") {
      const JsonField file = read_module_file(folder, module);
      files.pooling = read_pooling(file);
      files.pools_prompt = file.boolean("include_prompt").value_or(true);
    } else if (name == "Normalize" && previous == "Pooling") {
      files.normalizes = true;
    } else if (name == "LogitScore" && previous == "Transformer") {
      const JsonField file = read_module_file(folder, module);
      files.scored_tokens.push_back(file["true_token_id"].integer(0, kAny));
      if (const JsonField other = file["false_token_id"]; other.is_present())
        files.scored_tokens.push_back(other.integer(0, kAny));
    } else {
      module["type"].refuse_text(
          "Transformer, then Pooling and perhaps Normalize, or else LogitScore");
    }
    previous = name;
  }
}

void read_model_file(const JsonField& file, SentenceFiles& files) {
  if (const JsonField kind = file["model_type"];
      kind.is_present() && kind.text() != "SentenceTransformer" && kind.text() != "CrossEncoder") {
    kind.refuse_text("SentenceTransformer, CrossEncoder");
  }
  if (file["prompts"].is_present()) {
    for (const auto& [name, text] : file["prompts"].members()) {
      if (text.is_present()) files.prompts.emplace(name, text.text());
    }
  }
  if (const auto name = file.text("default_prompt_name")) {
    if (!files.prompts.contains(*name))
      file["default_prompt_name"].refuse_value("prompts lacks it");
    files.default_prompt = files.prompts.at(*name);
  }
  files.activation = file.text("activation_fn");
  if (file["truncate_dim"].is_present()) files.dimensions = file["truncate_dim"].integer(1, kAny);
}

void read_transformer_file(const JsonField& file, SentenceFiles& files) {
  if (file["max_seq_length"].is_present())
    files.max_length = file["max_seq_length"].integer(1, kAny);
  for (const char* key : {"query_length", "document_length", "query_expansion"}) {
    if (file[key].is_present()) file[key].refuse("is not supported");
  }
  for (const char* key : {"model_args", "model_kwargs", "config_args", "config_kwargs",
                          "tokenizer_args", "processor_kwargs"}) {
    // These change no result.
    refuse_other_keys(file[key], "padding_side trust_remote_code attn_implementation use_cache");
  }
  if (const JsonField modalities = file["modality_config"]; modalities.is_present()) {
    files.uses_template = modalities["message"].is_present();
    const JsonField text = modalities[files.uses_template ? "message" : "text"];
    text["method"].expect_text("forward");
    const JsonField output = text["method_output_name"];
    if (output.text() != "logits") output.expect_text("last_hidden_state");
  }
  if (const JsonField processing = file["processing_kwargs"]; processing.is_present()) {
    refuse_other_keys(processing, "chat_template");
    if (const Json* variables = processing.object("chat_template"))
      files.template_variables = to_text(*variables);
  }
}

}  // namespace

bool has_sentence_files(const fs::path& folder) { return fs::exists(folder / kModulesFile); }

bool is_sentence_file(std::string_view path) {
  if (path.ends_with(kModuleFile))
    return is_module_folder(path.substr(0, path.size() - kModuleFile.size()));
  return path == kModulesFile || path == kModelFile || path == kTransformerFile;
}

SentenceFiles read_sentence_files(const fs::path& folder) {
  SentenceFiles files;
  if (has_sentence_files(folder)) read_modules(folder, files);
  read_model_file(JsonField::read_file_if_present(folder / kModelFile), files);
  read_transformer_file(JsonField::read_file_if_present(folder / kTransformerFile), files);
  if (!files.max_length) {
    // Newer versions keep the length there. A tokenizer without a limit has 1e30.
    const auto length = JsonField::read_file_if_present(folder / "tokenizer_config.json")
                            .number("model_max_length");
    if (length && *length >= 1 && *length <= kAny)
      files.max_length = static_cast<std::int32_t>(*length);
  }
  return files;
}

}  // namespace sailfin
