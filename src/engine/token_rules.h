#pragma once

#include <memory>
#include <optional>
#include <stop_token>
#include <vector>

#include "engine/model_text.h"
#include "engine/reasoning_budget.h"
#include "sailfin/request.h"
#include "text/grammar/grammar.h"

namespace sailfin {

/// The fields of a request that need a mask for each token.
struct TokenRules {
  std::shared_ptr<Grammar> grammar;
  /// Empty allows all.
  std::vector<TokenId> allowed;
  /// The last token of each may not follow the others.
  std::vector<std::vector<TokenId>> bad_words;
  /// Each choice starts from a copy.
  std::optional<ReasoningBudget> budget;
};

/// Null if there are none. `compiler` is null if there is no tokenizer. Throws RequestError, and
/// what the compiler throws.
std::shared_ptr<const TokenRules> read_token_rules(const SamplingParams& params,
                                                   const ModelText& text, int vocab_size,
                                                   GrammarCompiler* compiler,
                                                   const std::stop_token& stop);

}  // namespace sailfin
