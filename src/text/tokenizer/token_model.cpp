#include "text/tokenizer/token_model.h"

#include <fmt/core.h>

#include <algorithm>
#include <cstdint>
#include <limits>
#include <string>
#include <utility>

#include "text/tokenizer/read_pipeline.h"

namespace sailfin::tokenizing {
namespace {

// Tables are indexed by id, so one absurd id must not size them.
constexpr TokenId kMaxTokenId = (1 << 22) - 1;
// The search of a trie may read this far from each byte of a text. Real tokens have under 100.
constexpr std::size_t kMostPieceBytes = 1024;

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

Bpe::Options read_bpe_options(const JsonField& model) {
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

Bpe read_bpe(const JsonField& model) {
  Bpe::Options options = read_bpe_options(model);
  Vocabulary vocabulary = read_vocabulary(model["vocab"]);
  std::vector<Bpe::Merge> merges;
  for (const JsonField& merge : model["merges"].items()) {
    merges.push_back(read_merge(merge, vocabulary));
  }
  return {std::move(vocabulary), merges, std::move(options)};
}

Vocabulary checked_pieces(Vocabulary vocabulary, const JsonField& model) {
  for (const Vocabulary::Entry& entry : vocabulary.entries()) {
    if (entry.spelling.size() <= kMostPieceBytes) continue;
    model["vocab"].refuse(fmt::format("has a token of more than {} bytes", kMostPieceBytes));
  }
  return vocabulary;
}

WordPiece read_word_piece(const JsonField& model) {
  Vocabulary vocabulary = checked_pieces(read_vocabulary(model["vocab"]), model);
  const std::optional<TokenId> unknown = vocabulary.find(model["unk_token"].text());
  if (!unknown) model["unk_token"].refuse_value("model.vocab lacks it");
  const std::size_t most_characters =
      model["max_input_chars_per_word"].integer(0, std::numeric_limits<std::int64_t>::max());
  return {std::move(vocabulary),
          {*unknown, model["continuing_subword_prefix"].text(), most_characters}};
}

Unigram read_unigram(const JsonField& model) {
  const JsonField pieces = model["vocab"];
  if (pieces.size() == 0 || pieces.size() > kMaxTokenId) {
    pieces.refuse(fmt::format("must hold from 1 to {} tokens", kMaxTokenId));
  }
  std::vector<Vocabulary::Entry> entries;
  std::vector<double> scores;
  for (const JsonField& piece : pieces.items()) {
    if (piece.size() != 2) piece.refuse("must hold a token and its score");
    entries.push_back({piece[0].text(), static_cast<TokenId>(entries.size())});
    scores.push_back(piece[1].number());
  }
  Unigram::Options options = {.byte_fallback = model.boolean("byte_fallback").value_or(false)};
  if (model["unk_id"].is_present())
    options.unknown = model["unk_id"].integer(0, std::ssize(scores) - 1);
  return {checked_pieces(Vocabulary(std::move(entries)), model), std::move(scores), options};
}

/// Old files, such as GPT-2's and XLM-RoBERTa's, name no type.
std::string_view type_of(const JsonField& model) {
  if (model["type"].is_present()) return model["type"].text();
  if (model["vocab"].is_array()) return "Unigram";
  return model["max_input_chars_per_word"].is_present() ? "WordPiece" : "BPE";
}

std::variant<Bpe, WordPiece, Unigram> read_model(const JsonField& file) {
  // What a later format has changed would make for a misleading error.
  is_format_2(file);
  const JsonField model = file["model"];
  const std::string_view type = type_of(model);
  if (type == "WordPiece") return read_word_piece(model);
  if (type == "Unigram") return read_unigram(model);
  if (type != "BPE") model["type"].refuse_text("BPE, Unigram, WordPiece");
  return read_bpe(model);
}

}  // namespace

TokenModel::TokenModel(const JsonField& file) : model_(read_model(file)) {}

TokenId read_id(const JsonField& id) { return static_cast<TokenId>(id.integer(0, kMaxTokenId)); }

}  // namespace sailfin::tokenizing
