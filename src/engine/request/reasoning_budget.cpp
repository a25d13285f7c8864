#include "engine/request/reasoning_budget.h"

namespace sailfin {

ReasoningBudget::ReasoningBudget(const Reasoning& reasoning, const Tokenizer& tokenizer)
    : tokenizer_(&tokenizer),
      splitter_(reasoning, /*is_open=*/reasoning.start.empty()),
      closing_(tokenizer.encode(reasoning.end, /*add_special_tokens=*/false)),
      tokens_left_(*reasoning.token_budget) {}

std::optional<TokenId> ReasoningBudget::forced_after(std::span<const TokenId> reply) {
  for (; followed_ < reply.size() && !is_over(); ++followed_) {
    if (splitter_.is_within()) {
      closing_written_ += tokens_left_ == 0 ? 1 : 0;
      tokens_left_ -= tokens_left_ == 0 ? 0 : 1;
    }
    splitter_.push(tokenizer_->token_bytes(reply[followed_]), /*is_last=*/false);
  }
  const bool must_close = !is_over() && splitter_.is_within() && tokens_left_ == 0;
  return must_close ? std::optional(closing_[closing_written_]) : std::nullopt;
}

}  // namespace sailfin
