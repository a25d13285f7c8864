#include "text/tokenizer/class_rules.h"

#include <optional>
#include <string>
#include <string_view>

#include "text/tokenizer/bert_steps.h"
#include "text/tokenizer/regex_dialect.h"

namespace sailfin::tokenizing {
namespace {

constexpr const char* kSpaceMark = "▁";

std::string_view text_of(const JsonField& field) {
  return field.is_text() ? std::string_view(field.text()) : std::string_view();
}

/// For Mistral's and Qwen2's models, transformers does not take the class that the settings name.
/// Nor does it for a byte-level vocabulary, which has no byte tokens to fall back on.
bool has_llamas_class(const JsonField& file, const JsonField& settings, std::string_view family) {
  const std::string_view name = text_of(settings["tokenizer_class"]);
  return (name == "LlamaTokenizer" || name == "LlamaTokenizerFast") &&
         file["model"].boolean("byte_fallback").value_or(false) && family != "mistral" &&
         family != "mixtral" && family != "ministral" && family != "qwen2";
}

/// The class keeps only the file's vocabulary and frame. Unless it is `legacy`, text after a
/// special token gets no space, though older files would give it one.
void use_llamas_steps(const JsonField& settings, Steps& steps) {
  const bool adds_space = settings.boolean("add_prefix_space").value_or(true);
  const PrependScheme scheme =
      settings.boolean("legacy").value_or(false) ? PrependScheme::kAlways : PrependScheme::kFirst;
  steps.normalizer = normalizer_sequence({});
  steps.pre_tokenizer = metaspace_pre_tokenizer(
      kSpaceMark, adds_space ? scheme : PrependScheme::kNever, /*split=*/false);
  steps.decoder = {.rewrites = {replace_normalizer(Pattern::literal(kSpaceMark), " ")},
                   .bytes = DecoderRules::Bytes::kByteFallback,
                   .stripped_spaces = adds_space ? 1U : 0U};
}

/// Without a class in the settings, transformers goes by the model's type.
bool has_class(const JsonField& settings, const JsonField& model, const std::string& name,
               std::string_view family) {
  const std::string_view given = text_of(settings["tokenizer_class"]);
  return given.empty() ? text_of(model["model_type"]) == family
                       : given == name || given == name + "Fast";
}

void use_berts_steps(const JsonField& settings, Steps& steps) {
  const bool lowercases = settings.boolean("do_lower_case").value_or(true);
  steps.normalizer = bert_normalizer(
      {.parts_ideographs = settings.boolean("tokenize_chinese_chars").value_or(true),
       .strips_accents = settings.boolean("strip_accents").value_or(lowercases),
       .lowercases = lowercases});
  steps.pre_tokenizer = bert_pre_tokenizer();
}

/// Of the file's normalizers, the class keeps only the character map.
void use_xlm_robertas_steps(const JsonField& file, const JsonField& settings, Steps& steps) {
  const bool adds_space = settings.boolean("add_prefix_space").value_or(true);
  steps.normalizer = read_normalizers(file, "Precompiled");
  steps.pre_tokenizer = pre_tokenizer_sequence(
      {whitespace_pre_tokenizer(),
       metaspace_pre_tokenizer(kSpaceMark,
                               adds_space ? PrependScheme::kAlways : PrependScheme::kNever,
                               /*split=*/true)});
}

/// Early conversions of Mistral's large vocabulary split words by the wrong rule.
std::optional<PreTokenizer> mistrals_own_split(const JsonField& file, const JsonField& settings,
                                               const JsonField& model) {
  constexpr std::size_t kMostTokensOfSmallVocabulary = 100'000;
  const std::string_view version = text_of(model["transformers_version"]);
  if (!settings.boolean("fix_mistral_regex").value_or(false) ||
      text_of(model["model_type"]) != "mistral" ||
      !(version.empty() || version.starts_with("4.")) ||
      file["model"]["vocab"].members().size() <= kMostTokensOfSmallVocabulary) {
    return std::nullopt;
  }
  const std::string lead = R"([^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}])";
  const std::string lower = R"([\p{Ll}\p{Lm}\p{Lo}\p{M}])";
  const std::string rule = lead + "*" + lower + "+|" + lead + "+" + lower + "*|" +
                           R"(\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+)";
  return split_pre_tokenizer(Pattern::regex(to_pcre2(rule)), SplitBehavior::kIsolated,
                             /*invert=*/false);
}

}  // namespace

Steps read_steps_as_transformers(const JsonField& file, const JsonField& settings,
                                 const std::filesystem::path& folder) {
  if (settings.boolean("split_special_tokens").value_or(false)) {
    settings["split_special_tokens"].refuse("is not supported; set it to false");
  }
  // transformers does not read that format yet.
  if (is_format_2(file)) return read_steps(file);
  const JsonField model = JsonField::read_file_if_present(folder / "config.json");
  Steps steps = read_steps(file, mistrals_own_split(file, settings, model));
  if (has_llamas_class(file, settings, text_of(model["model_type"]))) {
    use_llamas_steps(settings, steps);
  } else if (has_class(settings, model, "BertTokenizer", "bert") &&
             file["model"]["max_input_chars_per_word"].is_present()) {
    use_berts_steps(settings, steps);
  } else if (has_class(settings, model, "XLMRobertaTokenizer", "xlm-roberta") &&
             file["model"]["vocab"].is_array()) {
    use_xlm_robertas_steps(file, settings, steps);
  }
  const JsonField embedder = JsonField::read_file_if_present(folder / "sentence_bert_config.json");
  if (embedder.boolean("do_lower_case").value_or(false)) {
    steps.normalizer = normalizer_sequence({lowercase_normalizer(), steps.normalizer});
  }
  return steps;
}

}  // namespace sailfin::tokenizing
