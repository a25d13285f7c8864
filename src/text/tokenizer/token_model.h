#pragma once

#include <span>
#include <utility>
#include <variant>
#include <vector>

#include "core/json_field.h"
#include "text/tokenizer/bpe.h"
#include "text/tokenizer/unigram.h"
#include "text/tokenizer/word_piece.h"

namespace sailfin::tokenizing {

/// The step that turns words into ids, of whichever kind tokenizer.json has.
class TokenModel {
 public:
  /// Takes the whole file. Throws Error for what is not supported.
  explicit TokenModel(const JsonField& file);
  explicit TokenModel(Bpe model) : model_(std::move(model)) {}

  // As in Bpe.
  void encode(std::span<const Word> words, std::vector<TokenId>& tokens) const {
    std::visit([&](const auto& model) { model.encode(words, tokens); }, model_);
  }
  bool parts_at(const Seam& seam) const {
    return std::visit([&](const auto& model) { return model.parts_at(seam); }, model_);
  }
  const Vocabulary& vocabulary() const {
    return *std::visit([](const auto& model) { return &model.vocabulary(); }, model_);
  }

 private:
  std::variant<Bpe, WordPiece, Unigram> model_;
};

/// From a vocabulary or a post-processor.
TokenId read_id(const JsonField& id);

}  // namespace sailfin::tokenizing
