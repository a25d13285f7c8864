#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "core/json_field.h"
#include "text/tokenizer/normalizer.h"
#include "text/tokenizer/pre_tokenizer.h"
#include "text/tokenizer/token_texts.h"

// Each function takes the whole of tokenizer.json, and throws Error for what is not supported.
namespace sailfin::tokenizing {

/// A token that the post-processor adds, or the place of a text.
struct FramePart {
  static constexpr TokenId kFirstText = -1;
  static constexpr TokenId kSecondText = -2;

  TokenId token = 0;
  /// BERT's token type.
  int type = 0;
};

using Frame = std::vector<FramePart>;

struct Frames {
  Frame single = {{FramePart::kFirstText}};
  /// Unset if the file's does not hold both texts once.
  std::optional<Frame> pair = Frame{{FramePart::kFirstText}, {FramePart::kSecondText, 1}};
};

/// All but the model and the added tokens.
struct Steps {
  Normalizer normalizer;
  PreTokenizer pre_tokenizer;
  Frames frames;
  DecoderRules decoder;
};

/// Whether `tokenizers` 1 wrote it, which calls the format 2.0. Throws Error for a later format.
bool is_format_2(const JsonField& file);

/// Those of that type, or all.
Normalizer read_normalizers(const JsonField& file, std::string_view type = {});
/// `first_split` takes the place of the pre-tokenizer's first step.
Steps read_steps(const JsonField& file, const std::optional<PreTokenizer>& first_split = {});

}  // namespace sailfin::tokenizing
