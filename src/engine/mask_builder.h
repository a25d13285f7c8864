#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>

#include "engine/accepted_request.h"
#include "text/grammar/grammar.h"

namespace sailfin {

/// The words of one row of SampleArgs::masks.
std::size_t mask_words(int vocab_size);

/// Works out which tokens one choice of a request with TokenRules may take next.
class MaskBuilder {
 public:
  /// `request` must outlive the builder.
  MaskBuilder(const AcceptedRequest& request, int vocab_size)
      : request_(request), vocab_size_(vocab_size) {}

  /// `reply` extends that of the last call. Never throws: a mask without tokens ends the choice.
  void fill(std::span<const TokenId> reply, std::span<std::uint32_t> mask);

  /// Whether the last mask left no token, and so the reply ends without one.
  bool is_at_end() const { return is_at_end_; }
  /// Why that end is a failure. Empty if the constraint was met.
  const std::string& error() const { return error_; }

 private:
  /// Returns whether the grammar is complete.
  bool follow_grammar(std::span<const TokenId> reply, std::span<std::uint32_t> mask);
  void apply_rules(std::span<const TokenId> reply, std::span<std::uint32_t> mask);

  const AcceptedRequest& request_;
  int vocab_size_;
  std::optional<GrammarMatcher> matcher_;
  std::size_t followed_ = 0;
  /// What recent tokens took beyond their share of time.
  std::chrono::nanoseconds overtime_ = {};
  bool is_at_end_ = false;
  std::string error_;
};

}  // namespace sailfin
