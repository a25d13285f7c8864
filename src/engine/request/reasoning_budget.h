#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "sailfin/request.h"
#include "text/reply/reasoning_splitter.h"
#include "text/tokenizer/tokenizer.h"

namespace sailfin {

/// Counts the tokens of one reply's reasoning, and then has the model close it.
class ReasoningBudget {
 public:
  /// `reasoning` has a budget. The tokenizer must outlive this.
  ReasoningBudget(const Reasoning& reasoning, const Tokenizer& tokenizer);

  /// The tokens of the tag that ends the reasoning.
  std::span<const TokenId> closing() const { return closing_; }
  /// The only token that may follow, if there is one. `reply` extends that of the last call.
  std::optional<TokenId> forced_after(std::span<const TokenId> reply);
  bool is_over() const { return splitter_.is_over() || closing_written_ == closing_.size(); }

 private:
  const Tokenizer* tokenizer_;
  ReasoningSplitter splitter_;
  std::vector<TokenId> closing_;
  std::int64_t tokens_left_;
  std::size_t closing_written_ = 0;
  std::size_t followed_ = 0;
};

}  // namespace sailfin
