#include "text/tokenizer/read_pipeline.h"

#include <fmt/core.h>

#include <algorithm>
#include <limits>
#include <optional>
#include <utility>

#include "sailfin/error.h"
#include "text/tokenizer/regex_dialect.h"
#include "text/tokenizer/utf8.h"

namespace sailfin::tokenizing {
namespace {

// Tables are indexed by id, so one absurd id must not size them.
constexpr TokenId kMaxTokenId = (1 << 22) - 1;

TokenId read_id(const JsonField& id) { return static_cast<TokenId>(id.integer(0, kMaxTokenId)); }

/// The steps of a section, with each Sequence replaced by the steps under its `list_key`.
std::vector<JsonField> steps_of(const JsonField& section, std::string_view list_key) {
  if (!section.is_present()) return {};
  if (section["type"].text() != "Sequence") return {section};
  std::vector<JsonField> steps;
  for (const JsonField& item : section[list_key].items()) {
    for (const JsonField& step : steps_of(item, list_key)) steps.push_back(step);
  }
  return steps;
}

Pattern read_pattern(const JsonField& field) {
  const bool is_literal = field["String"].is_present();
  const JsonField value = field[is_literal ? "String" : "Regex"];
  // Format 2 names a regex's dialect.
  const bool has_dialect = !is_literal && value.is_object();
  const std::string& source = (has_dialect ? value["pattern"] : value).text();
  const RegexDialect dialect =
      has_dialect
          ? value["syntax"].choose<RegexDialect>({{"oniguruma", RegexDialect::kOniguruma},
                                                  {"fancy_regex", RegexDialect::kFancyRegex}})
          : RegexDialect::kOniguruma;
  try {
    return is_literal ? Pattern::literal(source) : Pattern::regex(to_pcre2(source, dialect));
  } catch (const Error& error) {
    field.refuse(fmt::format("cannot be used: {}", error.what()));
  }
}

Normalizer read_replace(const JsonField& step) {
  return replace_normalizer(read_pattern(step["pattern"]), step["content"].text());
}

Normalizer read_normalizer_step(const JsonField& step) {
  const std::string& type = step["type"].text();
  if (type == "NFC") return unicode_normalizer(UnicodeForm::kNfc);
  if (type == "NFD") return unicode_normalizer(UnicodeForm::kNfd);
  if (type == "NFKC") return unicode_normalizer(UnicodeForm::kNfkc);
  if (type == "NFKD") return unicode_normalizer(UnicodeForm::kNfkd);
  if (type == "Prepend") return prepend_normalizer(step["prepend"].text());
  if (type == "Replace") return read_replace(step);
  step["type"].refuse_text("NFC, NFD, NFKC, NFKD, Prepend, Replace, Sequence");
}

const std::string& read_space_mark(const JsonField& metaspace) {
  const std::string& mark = metaspace["replacement"].text();
  if (mark.empty() || first_character(mark).size != mark.size()) {
    metaspace["replacement"].refuse("must be one character");
  }
  return mark;
}

PrependScheme read_scheme_name(const JsonField& name) {
  return name.choose<PrependScheme>({{"always", PrependScheme::kAlways},
                                     {"first", PrependScheme::kFirst},
                                     {"never", PrependScheme::kNever}});
}

PrependScheme read_prepend_scheme(const JsonField& metaspace) {
  if (!metaspace.boolean("add_prefix_space").value_or(true)) return PrependScheme::kNever;
  if (!metaspace["prepend_scheme"].is_present()) return PrependScheme::kAlways;
  return read_scheme_name(metaspace["prepend_scheme"]);
}

SplitBehavior read_behavior(const JsonField& step) {
  if (!step["behavior"].is_present()) return SplitBehavior::kIsolated;
  return step["behavior"].choose<SplitBehavior>({
      {"Removed", SplitBehavior::kRemoved},
      {"Isolated", SplitBehavior::kIsolated},
      {"MergedWithPrevious", SplitBehavior::kMergedWithPrevious},
      {"MergedWithNext", SplitBehavior::kMergedWithNext},
      {"Contiguous", SplitBehavior::kContiguous},
  });
}

/// Format 2 has this in place of the halves of ByteLevel and Metaspace that rewrite the text.
PreTokenizer read_piece_normalizer(const JsonField& step) {
  const std::string& type = step["type"].text();
  if (type == "PrefixSpace") return leading_space_pre_tokenizer();
  if (type != "Metaspace") step["type"].refuse_text("Metaspace, PrefixSpace");
  const PrependScheme scheme = read_scheme_name(step["prepend"]);
  return step["whitespace_match"].choose<bool>({{"only_space", false}, {"any_unicode", true}})
             ? word_marking_pre_tokenizer(read_space_mark(step), scheme)
             : metaspace_pre_tokenizer(read_space_mark(step), scheme, /*split=*/false);
}

PreTokenizer read_pre_tokenizer_step(const JsonField& step) {
  const std::string& type = step["type"].text();
  if (type == "Split") {
    return split_pre_tokenizer(read_pattern(step["pattern"]), read_behavior(step),
                               step.boolean("invert").value_or(false));
  }
  if (type == "Punctuation") return punctuation_pre_tokenizer(read_behavior(step));
  if (type == "WhitespaceSplit") return whitespace_pre_tokenizer();
  if (type == "Digits")
    return digits_pre_tokenizer(step.boolean("individual_digits").value_or(false));
  if (type == "ByteLevel") {
    return byte_level_pre_tokenizer(step.boolean("add_prefix_space").value_or(true),
                                    step.boolean("use_regex").value_or(true));
  }
  if (type == "Metaspace") {
    return metaspace_pre_tokenizer(read_space_mark(step), read_prepend_scheme(step),
                                   step.boolean("split").value_or(true));
  }
  step["type"].refuse_text(
      "ByteLevel, Digits, Metaspace, Punctuation, Split, WhitespaceSplit, Sequence");
}

Vocabulary read_vocabulary(const JsonField& field) {
  const auto members = field.members();
  std::vector<Vocabulary::Entry> entries;
  entries.reserve(members.size());
  for (const auto& [spelling, id] : members) {
    entries.push_back({std::string(spelling), read_id(id)});
  }
  return Vocabulary(std::move(entries));
}

/// A merge is spelled "a b" or ["a", "b"].
std::pair<std::string_view, std::string_view> read_merge_parts(const JsonField& merge) {
  if (!merge.is_text()) {
    if (merge.size() != 2) merge.refuse("must hold two tokens");
    return {merge[0].text(), merge[1].text()};
  }
  const std::string_view line = merge.text();
  if (std::ranges::count(line, ' ') != 1) merge.refuse("must hold two tokens");
  const std::size_t space = line.find(' ');
  return {line.substr(0, space), line.substr(space + 1)};
}

Bpe::Merge read_merge(const JsonField& merge, const Vocabulary& vocabulary) {
  const auto id_of = [&](std::string_view spelling) {
    const auto id = vocabulary.find(spelling);
    if (!id) merge.refuse(fmt::format("needs the token \"{}\", which model.vocab lacks", spelling));
    return *id;
  };
  const auto [left, right] = read_merge_parts(merge);
  return {id_of(left), id_of(right), id_of(std::string(left).append(right))};
}

Bpe::Options read_model_options(const JsonField& model) {
  // Old files, such as GPT-2's, name no type.
  if (model["type"].is_present() && model["type"].text() != "BPE") model["type"].refuse_text("BPE");
  if (model["dropout"].is_present() && model["dropout"].number() != 0) {
    model["dropout"].refuse("makes tokens random and is not supported; set it to null");
  }
  for (const std::string_view key : {"continuing_subword_prefix", "end_of_word_suffix"}) {
    if (model[key].is_present() && !model[key].text().empty())
      model[key].refuse("is not supported");
  }
  Bpe::Options options{.fuse_unk = model.boolean("fuse_unk").value_or(false),
                       .byte_fallback = model.boolean("byte_fallback").value_or(false),
                       .ignore_merges = model.boolean("ignore_merges").value_or(false)};
  if (model["unk_token"].is_present()) options.unk_token = model["unk_token"].text();
  return options;
}

Frame read_template(const JsonField& step) {
  constexpr std::size_t kMostTokens = 1024;
  Frame frame;
  int texts = 0;
  for (const JsonField& item : step["single"].items()) {
    // Format 2 has the second spelling, and the ids in place of a token's name.
    if (item["Sequence"].is_present() || item["seq"].is_present()) {
      ++texts;
      continue;
    }
    const JsonField special =
        item["ids"].is_present() ? item : step["special_tokens"][item["SpecialToken"]["id"].text()];
    for (const JsonField& id : special["ids"].items()) {
      (texts == 0 ? frame.before : frame.after).push_back(read_id(id));
    }
    if (frame.before.size() + frame.after.size() > kMostTokens) {
      step["single"].refuse(fmt::format("may add at most {} tokens to a text", kMostTokens));
    }
  }
  if (texts != 1) step["single"].refuse("must hold the text exactly once");
  return frame;
}

/// Decoder steps must come in this order for text to be decoded one token at a time.
enum class DecoderStage { kTokens, kBytes, kJoined };

void read_rewrite(const JsonField& step, DecoderRules& rules) {
  if (step["type"].text() == "Replace") {
    rules.rewrites.push_back(read_replace(step));
    if (rules.first_rewrites) rules.first_rewrites->push_back(rules.rewrites.back());
    return;
  }
  const Pattern mark = Pattern::literal(read_space_mark(step));
  const bool prepended = read_prepend_scheme(step) != PrependScheme::kNever;
  if (!rules.first_rewrites) rules.first_rewrites = rules.rewrites;
  rules.first_rewrites->push_back(replace_normalizer(mark, prepended ? "" : " "));
  rules.rewrites.push_back(replace_normalizer(mark, " "));
}

std::size_t read_stripped_spaces(const JsonField& step) {
  constexpr auto kAny = std::numeric_limits<std::int32_t>::max();
  if (step["content"].text() != " " || step["stop"].integer(0, kAny) != 0) {
    step.refuse("is a Strip of more than leading spaces, which is not supported");
  }
  return step["start"].integer(0, kAny);
}

DecoderStage read_decoder_step(const JsonField& step, DecoderStage stage, DecoderRules& rules) {
  const std::string& type = step["type"].text();
  if (stage == DecoderStage::kTokens && (type == "Replace" || type == "Metaspace")) {
    read_rewrite(step, rules);
    return DecoderStage::kTokens;
  }
  if (stage == DecoderStage::kTokens && type == "ByteFallback") {
    rules.bytes = DecoderRules::Bytes::kByteFallback;
    return DecoderStage::kBytes;
  }
  if (stage == DecoderStage::kTokens && type == "ByteLevel") {
    rules.bytes = DecoderRules::Bytes::kByteLevel;
    return DecoderStage::kJoined;
  }
  if (type == "Fuse") return DecoderStage::kJoined;
  if (stage == DecoderStage::kJoined && type == "Strip") {
    rules.stripped_spaces += read_stripped_spaces(step);
    return DecoderStage::kJoined;
  }
  step["type"].refuse_text(
      "Replace or Metaspace, then ByteLevel or ByteFallback, then Fuse, then Strip, in that order");
}

Normalizer read_normalizer(const JsonField& section) {
  std::vector<Normalizer> steps;
  for (const JsonField& step : steps_of(section, "normalizers")) {
    steps.push_back(read_normalizer_step(step));
  }
  return normalizer_sequence(steps);
}

/// Format 2 has this in place of the half of ByteLevel that spells bytes, and of its decoder.
bool is_byte_level(const JsonField& file) {
  return is_format_2(file) && file["model"].boolean("byte_level").value_or(false);
}

PreTokenizer read_pre_tokenizer(const JsonField& file,
                                const std::optional<PreTokenizer>& first_split) {
  std::vector<PreTokenizer> steps;
  for (const JsonField& step : steps_of(file["pre_tokenizer"], "pretokenizers")) {
    steps.push_back(steps.empty() && first_split ? *first_split : read_pre_tokenizer_step(step));
  }
  if (is_format_2(file) && file["piece_normalizer"].is_present()) {
    steps.insert(steps.begin(), read_piece_normalizer(file["piece_normalizer"]));
  }
  if (is_byte_level(file)) steps.push_back(byte_spelling_pre_tokenizer());
  return pre_tokenizer_sequence(steps);
}

Frame read_post_processor(const JsonField& section) {
  std::optional<Frame> frame;
  for (const JsonField& step : steps_of(section, "processors")) {
    const std::string& type = step["type"].text();
    // ByteLevel changes only the offsets of tokens.
    if (type == "ByteLevel") continue;
    if (type != "TemplateProcessing" || frame) {
      step["type"].refuse_text("ByteLevel, one TemplateProcessing, Sequence");
    }
    frame = read_template(step);
  }
  return frame.value_or(Frame{});
}

DecoderRules read_decoder(const JsonField& section) {
  DecoderRules rules;
  if (!section.is_present()) {
    // Without a decoder, spaces join the tokens.
    rules.rewrites.push_back(prepend_normalizer(" "));
    rules.first_rewrites.emplace();
  }
  DecoderStage stage = DecoderStage::kTokens;
  for (const JsonField& step : steps_of(section, "decoders")) {
    stage = read_decoder_step(step, stage, rules);
  }
  return rules;
}

}  // namespace

bool is_format_2(const JsonField& file) {
  return file["version"].is_present() &&
         file["version"].choose<bool>({{"1.0", false}, {"2.0", true}});
}

Steps read_steps(const JsonField& file, const std::optional<PreTokenizer>& first_split) {
  return {.normalizer = read_normalizer(file["normalizer"]),
          .pre_tokenizer = read_pre_tokenizer(file, first_split),
          .frame = read_post_processor(file["post_processor"]),
          .decoder = is_byte_level(file) ? DecoderRules{.bytes = DecoderRules::Bytes::kByteLevel,
                                                        .are_added_tokens_text = true}
                                         : read_decoder(file["decoder"])};
}

Bpe read_model(const JsonField& file) {
  // What a later format has changed would make for a misleading error.
  is_format_2(file);
  const JsonField section = file["model"];
  Bpe::Options options = read_model_options(section);
  Vocabulary vocabulary = read_vocabulary(section["vocab"]);
  std::vector<Bpe::Merge> merges;
  for (const JsonField& merge : section["merges"].items()) {
    merges.push_back(read_merge(merge, vocabulary));
  }
  return {std::move(vocabulary), merges, std::move(options)};
}

}  // namespace sailfin::tokenizing
