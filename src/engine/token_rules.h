#pragma once

#include <memory>
#include <vector>

#include "engine/model_text.h"
#include "sailfin/request.h"
#include "text/grammar/grammar.h"

namespace sailfin {

/// The fields of a request that need a mask for each token.
struct TokenRules {
  std::shared_ptr<const Grammar> grammar;
  /// Empty allows all.
  std::vector<TokenId> allowed;
  /// The last token of each may not follow the others.
  std::vector<std::vector<TokenId>> bad_words;
};

/// Null if there are none. `compiler` is null if there is no tokenizer. Throws RequestError.
std::shared_ptr<const TokenRules> read_token_rules(const SamplingParams& params,
                                                   const ModelText& text, int vocab_size,
                                                   GrammarCompiler* compiler);

}  // namespace sailfin
