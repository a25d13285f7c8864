#pragma once

#include <optional>
#include <vector>

#include "core/json_field.h"
#include "text/tokenizer/bpe.h"
#include "text/tokenizer/normalizer.h"
#include "text/tokenizer/pre_tokenizer.h"
#include "text/tokenizer/token_texts.h"

// Each function takes the whole of tokenizer.json, and throws Error for what is not supported.
namespace sailfin::tokenizing {

/// What the post-processor puts around a text.
struct Frame {
  std::vector<TokenId> before;
  std::vector<TokenId> after;
};

/// All but the model and the added tokens.
struct Steps {
  Normalizer normalizer;
  PreTokenizer pre_tokenizer;
  Frame frame;
  DecoderRules decoder;
};

/// Whether `tokenizers` 1 wrote it, which calls the format 2.0. Throws Error for a later format.
bool is_format_2(const JsonField& file);

/// `first_split` takes the place of the pre-tokenizer's first step.
Steps read_steps(const JsonField& file, const std::optional<PreTokenizer>& first_split = {});
Bpe read_model(const JsonField& file);

}  // namespace sailfin::tokenizing
