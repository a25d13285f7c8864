#include "text/tokenizer/read_pipeline.h"

#include <fmt/core.h>

#include <limits>
#include <optional>
#include <utility>

#include "sailfin/error.h"
#include "text/tokenizer/bert_steps.h"
#include "text/tokenizer/character_map.h"
#include "text/tokenizer/regex_dialect.h"
#include "text/tokenizer/token_model.h"
#include "text/tokenizer/utf8.h"

namespace sailfin::tokenizing {
namespace {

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

Normalizer read_character_map(const JsonField& field) {
  const std::string& map = field.text();
  try {
    return character_map_normalizer(map);
  } catch (const Error& error) {
    field.refuse(fmt::format("cannot be used: {}", error.what()));
  }
}

Normalizer read_bert_normalizer(const JsonField& step) {
  const bool lowercases = step["lowercase"].boolean();
  return bert_normalizer({.cleans = step["clean_text"].boolean(),
                          .parts_ideographs = step["handle_chinese_chars"].boolean(),
                          .strips_accents = step.boolean("strip_accents").value_or(lowercases),
                          .lowercases = lowercases});
}

Normalizer read_normalizer_step(const JsonField& step) {
  const std::string& type = step["type"].text();
  if (type == "NFC") return unicode_normalizer(UnicodeForm::kNfc);
  if (type == "NFD") return unicode_normalizer(UnicodeForm::kNfd);
  if (type == "NFKC") return unicode_normalizer(UnicodeForm::kNfkc);
  if (type == "NFKD") return unicode_normalizer(UnicodeForm::kNfkd);
  if (type == "Prepend") return prepend_normalizer(step["prepend"].text());
  if (type == "Replace") return read_replace(step);
  if (type == "BertNormalizer") return read_bert_normalizer(step);
  if (type == "Precompiled") return read_character_map(step["precompiled_charsmap"]);
  if (type == "Lowercase") return lowercase_normalizer();
  if (type == "StripAccents") return strip_accents_normalizer();
  if (type == "Strip")
    return strip_normalizer(step["strip_left"].boolean(), step["strip_right"].boolean());
  step["type"].refuse_text(
      "BertNormalizer, Lowercase, NFC, NFD, NFKC, NFKD, Precompiled, Prepend, Replace, Strip, "
      "StripAccents, Sequence");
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
  if (type == "BertPreTokenizer") return bert_pre_tokenizer();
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
      "BertPreTokenizer, ByteLevel, Digits, Metaspace, Punctuation, Split, WhitespaceSplit, "
      "Sequence");
}

/// Nothing unless it holds each of so many texts exactly once.
std::optional<Frame> read_template(const JsonField& step, const JsonField& items, int texts) {
  constexpr std::size_t kMostTokens = 1024;
  constexpr int kMostTypes = 1 << 10;
  Frame frame;
  std::string names;
  for (const JsonField& item : items.items()) {
    // Format 2 has the members in the item itself, and the ids in place of a token's name.
    const bool is_text = item["Sequence"].is_present() || item["seq"].is_present();
    const bool is_flat = item["seq"].is_present() || item["ids"].is_present();
    const JsonField own = is_flat ? item : item[is_text ? "Sequence" : "SpecialToken"];
    const int type = own["type_id"].is_present() ? own["type_id"].integer(0, kMostTypes) : 0;
    if (is_text) {
      const bool is_second = texts == 2 && own.text(is_flat ? "seq" : "id") == "B";
      names += is_second ? 'B' : 'A';
      frame.push_back({is_second ? FramePart::kSecondText : FramePart::kFirstText, type});
      continue;
    }
    const JsonField special = is_flat ? item : step["special_tokens"][own["id"].text()];
    for (const JsonField& id : special["ids"].items()) frame.push_back({read_id(id), type});
    if (frame.size() - names.size() > kMostTokens) {
      items.refuse(fmt::format("may add at most {} tokens to a text", kMostTokens));
    }
  }
  if (texts == 1 ? names != "A" : names != "AB" && names != "BA") return std::nullopt;
  return frame;
}

Frames read_templates(const JsonField& step) {
  std::optional<Frame> single = read_template(step, step["single"], 1);
  if (!single) step["single"].refuse("must hold the text exactly once");
  return {*std::move(single),
          step["pair"].is_present() ? read_template(step, step["pair"], 2) : std::nullopt};
}

/// RoBERTa's pairs have two separators between them, and one type.
Frames read_bert_frames(const JsonField& step, bool is_roberta) {
  const TokenId start = read_id(step["cls"][1]);
  const TokenId separator = read_id(step["sep"][1]);
  const Frame single = {{start}, {FramePart::kFirstText}, {separator}};
  Frame pair = single;
  if (is_roberta) pair.push_back({separator});
  const int type = is_roberta ? 0 : 1;
  pair.insert(pair.end(), {{FramePart::kSecondText, type}, {separator, type}});
  return {single, pair};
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
      "Replace or Metaspace, then ByteLevel or ByteFallback, then Fuse, then Strip, in that order; "
      "or WordPiece alone");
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

Frames read_post_processor(const JsonField& section) {
  std::optional<Frames> frames;
  for (const JsonField& step : steps_of(section, "processors")) {
    const std::string& type = step["type"].text();
    // ByteLevel changes only the offsets of tokens.
    if (type == "ByteLevel") continue;
    const bool is_berts = type == "BertProcessing" || type == "RobertaProcessing";
    if ((type != "TemplateProcessing" && !is_berts) || frames) {
      step["type"].refuse_text(
          "ByteLevel, one TemplateProcessing, BertProcessing or RobertaProcessing, Sequence");
    }
    frames = is_berts ? read_bert_frames(step, type == "RobertaProcessing") : read_templates(step);
  }
  return frames.value_or(Frames());
}

DecoderRules read_decoder(const JsonField& section) {
  if (section.is_present() && section["type"].text() == "WordPiece") {
    return word_piece_decoder(section["prefix"].text(), section["cleanup"].boolean());
  }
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

Normalizer read_normalizers(const JsonField& file, std::string_view type) {
  std::vector<Normalizer> steps;
  for (const JsonField& step : steps_of(file["normalizer"], "normalizers")) {
    if (type.empty() || step["type"].text() == type) steps.push_back(read_normalizer_step(step));
  }
  return normalizer_sequence(steps);
}

Steps read_steps(const JsonField& file, const std::optional<PreTokenizer>& first_split) {
  return {.normalizer = read_normalizers(file),
          .pre_tokenizer = read_pre_tokenizer(file, first_split),
          .frames = read_post_processor(file["post_processor"]),
          .decoder = is_byte_level(file) ? DecoderRules{.bytes = DecoderRules::Bytes::kByteLevel,
                                                        .are_added_tokens_text = true}
                                         : read_decoder(file["decoder"])};
}

}  // namespace sailfin::tokenizing
