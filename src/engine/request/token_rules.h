#pragma once

#include <memory>
#include <optional>
#include <stop_token>
#include <unordered_map>
#include <vector>

#include "engine/config/model_text.h"
#include "engine/request/reasoning_budget.h"
#include "sailfin/request.h"
#include "text/grammar/grammar.h"

namespace sailfin {

/// The fields of a request that need a mask for each token.
struct TokenRules {
  std::shared_ptr<Grammar> grammar;
  // Each step goes through these for each choice, and the whole batch waits for that.
  /// The tokens that may ever be taken.
  TokenMask allowed;
  /// Bad words of several tokens, by the one before their last, which may not follow the others.
  std::unordered_multimap<TokenId, std::vector<TokenId>> bad_words;
  /// The request's field that narrows the tokens down, if one does.
  const char* narrowing_field = nullptr;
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
