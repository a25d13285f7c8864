#include "engine/mask_builder.h"

#include <algorithm>
#include <chrono>
#include <ctime>
#include <exception>
#include <functional>
#include <vector>

#include "core/error.h"
#include "core/math.h"
#include "engine/token_rules.h"

namespace sailfin {
namespace {

using Mask = std::span<std::uint32_t>;

constexpr int kBits = 32;
/// An ambiguous grammar gets slower with every token, and the whole batch waits for it.
constexpr std::chrono::milliseconds kTimePerToken(25);
constexpr std::chrono::milliseconds kMostOvertime(500);

std::chrono::nanoseconds thread_time() {
  timespec time = {};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
  return std::chrono::seconds(time.tv_sec) + std::chrono::nanoseconds(time.tv_nsec);
}

void set(Mask mask, TokenId token, bool is_allowed) {
  const std::uint32_t bit = 1U << token % kBits;
  mask[token / kBits] = is_allowed ? mask[token / kBits] | bit : mask[token / kBits] & ~bit;
}

void set_endings(Mask mask, const AcceptedRequest& request, bool is_allowed) {
  for (const TokenId token : request.eos_tokens) set(mask, token, is_allowed);
  for (const TokenId token : request.stop_tokens) set(mask, token, is_allowed);
}

void keep_only(Mask mask, std::span<const TokenId> tokens) {
  std::vector<std::uint32_t> kept(mask.size());
  for (const TokenId token : tokens) set(kept, token, true);
  std::ranges::transform(mask, kept, mask.begin(), std::bit_and());
}

bool ends_with(std::span<const TokenId> tokens, std::span<const TokenId> end) {
  return tokens.size() >= end.size() && std::ranges::equal(tokens.last(end.size()), end);
}

}  // namespace

std::size_t mask_words(int vocab_size) { return ceil_div(vocab_size, kBits); }

void MaskBuilder::fill(std::span<const TokenId> reply, Mask mask) try {
  std::ranges::fill(mask, ~0U);
  const bool is_complete = request_.rules->grammar && follow_grammar(reply, mask);
  if (is_complete) set_endings(mask, request_, true);
  apply_rules(reply, mask);
  is_at_end_ = std::ranges::none_of(mask, std::identity());
  if (is_at_end_ && !is_complete) {
    fail(
        "the constraint, allowed_token_ids, bad_words and min_tokens leave no token to go on with");
  }
} catch (const std::exception& error) {
  std::ranges::fill(mask, 0);
  is_at_end_ = true;
  error_ = error.what();
}

bool MaskBuilder::follow_grammar(std::span<const TokenId> reply, Mask mask) {
  const std::chrono::nanoseconds start = thread_time();
  if (!matcher_) matcher_.emplace(*request_.rules->grammar);
  for (; followed_ < reply.size(); ++followed_) matcher_->accept(reply[followed_]);
  matcher_->fill(mask);
  overtime_ = std::max(overtime_ + (thread_time() - start) - kTimePerToken, {});
  if (overtime_ > kMostOvertime) {
    fail("the constraint takes more than {} ms for each token; simplify it", kTimePerToken.count());
  }
  return matcher_->is_complete();
}

void MaskBuilder::apply_rules(std::span<const TokenId> reply, Mask mask) {
  const TokenRules& rules = *request_.rules;
  if (!rules.allowed.empty()) keep_only(mask, rules.allowed);
  for (const std::span<const TokenId> word : rules.bad_words) {
    if (ends_with(reply, word.first(word.size() - 1))) set(mask, word.back(), false);
  }
  // Biases ban these too, but only this shows whether any token is left.
  if (std::ssize(reply) < request_.min_tokens) set_endings(mask, request_, false);
  for (TokenId spare = vocab_size_; spare % kBits != 0; ++spare) set(mask, spare, false);
}

}  // namespace sailfin
