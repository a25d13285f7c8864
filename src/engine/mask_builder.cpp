#include "engine/mask_builder.h"

#include <algorithm>
#include <functional>
#include <utility>
#include <vector>

#include "core/math.h"
#include "engine/mask_pool.h"
#include "engine/token_rules.h"

namespace sailfin {
namespace {

using Mask = std::span<std::uint32_t>;

constexpr int kBits = 32;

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

Fault no_token_left(const TokenRules& rules) {
  const char* field = rules.grammar ? "constraint" : "min_tokens";
  if (!rules.allowed.empty()) field = "allowed_token_ids";
  if (!rules.bad_words.empty()) field = "bad_words";
  return {
      "the constraint, allowed_token_ids, bad_words and min_tokens leave no token to go on with",
      field};
}

}  // namespace

std::size_t mask_words(int vocab_size) { return ceil_div(vocab_size, kBits); }

MaskBuilder::MaskBuilder(const AcceptedRequest& request, int vocab_size)
    : request_(request), vocab_size_(vocab_size) {
  const TokenRules& rules = *request.rules;
  if (rules.grammar) job_ = std::make_shared<MaskJob>(rules.grammar);
  if (rules.budget) budget_ = std::make_unique<ReasoningBudget>(*rules.budget);
}

MaskBuilder::~MaskBuilder() { release(); }

void MaskBuilder::release() {
  if (job_) std::exchange(job_, nullptr)->stop.request_stop();
}

bool MaskBuilder::fill(std::span<const TokenId> reply, Mask mask) {
  if (!job_) {
    std::ranges::fill(mask, ~0U);
  } else if (!follow_grammar(reply, mask)) {
    return false;
  } else if (job_->fault) {
    is_at_end_ = true;
    fault_ = std::make_shared<Fault>(*job_->fault);
    return true;
  }
  if (const auto forced = budget_ ? budget_->forced_after(reply) : std::nullopt) {
    std::ranges::fill(mask, 0);
    set(mask, *forced, true);
    return true;
  }
  const bool is_complete = job_ && job_->matcher.is_complete();
  if (is_complete) set_endings(mask, request_, true);
  apply_rules(reply, mask);
  is_at_end_ = std::ranges::none_of(mask, std::identity());
  if (is_at_end_ && !is_complete) fault_ = std::make_shared<Fault>(no_token_left(*request_.rules));
  return true;
}

bool MaskBuilder::is_done() const {
  const TokenRules& rules = *request_.rules;
  return !rules.grammar && rules.allowed.empty() && rules.bad_words.empty() && budget_->is_over();
}

/// Leaves the mask as it is unless there is one.
bool MaskBuilder::follow_grammar(std::span<const TokenId> reply, Mask mask) {
  MaskJob& job = *job_;
  const MaskJob::Stage stage = job.stage;
  if (stage == MaskJob::Stage::kUnderWay) return false;
  if (stage == MaskJob::Stage::kDone) {
    if (!job.fault) std::ranges::copy(job.mask, mask.begin());
    job.stage = MaskJob::Stage::kIdle;
    return true;
  }
  if (job.matcher.fill_if_known(reply, mask)) return true;
  job.reply.insert(job.reply.end(), reply.begin() + std::ssize(job.reply), reply.end());
  job.mask.resize(mask.size());
  return false;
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
