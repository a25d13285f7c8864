#pragma once

#include <filesystem>
#include <optional>
#include <vector>

#include "core/json_field.h"
#include "text/tokenizer/added_tokens.h"
#include "text/tokenizer/normalizer.h"
#include "text/tokenizer/vocabulary.h"

namespace sailfin::tokenizing {

struct AddedVocabulary {
  /// A token that is looked for after normalization has its normalized content.
  std::vector<AddedToken> tokens;
  std::optional<TokenId> eos_token;
};

/// The `added_tokens` of tokenizer.json, and those that transformers adds from the folder's
/// tokenizer_config.json, which is `config`, and special_tokens_map.json.
AddedVocabulary read_added_tokens(const JsonField& file, const JsonField& config,
                                  const std::filesystem::path& folder, const Vocabulary& vocabulary,
                                  const Normalizer& normalizer);

}  // namespace sailfin::tokenizing
