#include "engine/request/token_rules.h"

#include <algorithm>
#include <string>

#include "core/error.h"
#include "engine/request/validation.h"

namespace sailfin {
namespace {

/// Each is compared with the reply at every step.
constexpr std::size_t kMostBadWords = 4096;
constexpr std::size_t kMostBadWordBytes = 256;

std::vector<std::vector<TokenId>> read_bad_words(const std::vector<std::string>& words,
                                                 const ModelText& text, int vocab_size) {
  constexpr const char* kField = "bad_words";
  if (words.size() > kMostBadWords) {
    reject(kField, "{} has {} entries, but may have at most {}", kField, words.size(),
           kMostBadWords);
  }
  std::vector<std::vector<TokenId>> spellings;
  for (const std::string& word : words) {
    const std::size_t start = word.find_first_not_of(' ');
    if (start == std::string::npos || word.size() > kMostBadWordBytes) {
      reject(kField, "{} must each have 1 to {} bytes, not all spaces", kField, kMostBadWordBytes);
    }
    // A word has other tokens after a space.
    for (const char* prefix : {"", " "}) {
      spellings.push_back(text.tokenizer_for(kField).encode(prefix + word.substr(start), false));
    }
  }
  std::erase_if(spellings, [vocab_size](const std::vector<TokenId>& tokens) {
    return tokens.empty() || tokens.back() >= vocab_size;
  });
  return spellings;
}

}  // namespace

std::shared_ptr<const TokenRules> read_token_rules(const SamplingParams& params,
                                                   const ModelText& text, int vocab_size,
                                                   GrammarCompiler* compiler,
                                                   const std::stop_token& stop) {
  const bool has_budget = params.reasoning && params.reasoning->token_budget;
  if (!params.constraint && params.allowed_token_ids.empty() && params.bad_words.empty() &&
      !has_budget) {
    return nullptr;
  }
  check_tokens("allowed_token_ids", params.allowed_token_ids, vocab_size);
  auto rules = std::make_shared<TokenRules>();
  rules->allowed.assign(mask_words(vocab_size), params.allowed_token_ids.empty() ? ~0U : 0);
  rules->allowed.back() &= ~0U >> (32 * rules->allowed.size() - vocab_size);
  for (const TokenId token : params.allowed_token_ids) set_token(rules->allowed, token, true);
  for (std::vector<TokenId>& word : read_bad_words(params.bad_words, text, vocab_size)) {
    if (word.size() == 1) {
      set_token(rules->allowed, word[0], false);
    } else {
      const TokenId before_last = word[word.size() - 2];
      rules->bad_words.emplace(before_last, std::move(word));
    }
  }
  if (!params.allowed_token_ids.empty()) rules->narrowing_field = "allowed_token_ids";
  if (!params.bad_words.empty()) rules->narrowing_field = "bad_words";
  if (params.constraint) {
    text.tokenizer_for("constraint");
    rules->grammar = compiler->compile(*params.constraint, params.reasoning,
                                       params.skip_special_tokens.value_or(true), stop);
  }
  if (has_budget) {
    rules->budget.emplace(*params.reasoning, text.tokenizer_for("reasoning"));
    check_tokens("reasoning", rules->budget->closing(), vocab_size);
  }
  return rules;
}

}  // namespace sailfin
