#pragma once

// The steps that come with WordPiece, and the normalizers that BERT's is made of.

#include <string>

#include "text/tokenizer/normalizer.h"
#include "text/tokenizer/pre_tokenizer.h"
#include "text/tokenizer/token_texts.h"

namespace sailfin::tokenizing {

struct BertRules {
  /// Drops control characters, and makes a space of any white space.
  bool cleans = true;
  /// Puts spaces around each ideograph.
  bool parts_ideographs = true;
  bool strips_accents = true;
  bool lowercases = true;
};

Normalizer bert_normalizer(const BertRules& rules);
Normalizer lowercase_normalizer();
/// Drops all combining marks.
Normalizer strip_accents_normalizer();
/// Drops white space at those ends.
Normalizer strip_normalizer(bool left, bool right);

/// Splits at white space, and around each punctuation mark.
PreTokenizer bert_pre_tokenizer();

/// With `cleans_up`, no space comes before punctuation or an English contraction.
DecoderRules word_piece_decoder(const std::string& prefix, bool cleans_up);

}  // namespace sailfin::tokenizing
