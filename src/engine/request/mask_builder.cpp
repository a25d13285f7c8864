#include "engine/request/mask_builder.h"

#include <algorithm>
#include <functional>
#include <ranges>
#include <utility>
#include <vector>

#include "engine/request/mask_pool.h"
#include "engine/request/token_rules.h"

namespace sailfin {
namespace {

using Mask = std::span<std::uint32_t>;

void set_endings(Mask mask, const AcceptedRequest& request, bool is_allowed) {
  for (const TokenId token : request.eos_tokens) set_token(mask, token, is_allowed);
  for (const TokenId token : request.stop_tokens) set_token(mask, token, is_allowed);
}

bool ends_with(std::span<const TokenId> tokens, std::span<const TokenId> end) {
  return tokens.size() >= end.size() && std::ranges::equal(tokens.last(end.size()), end);
}

Fault no_token_left(const TokenRules& rules) {
  const char* field = rules.grammar ? "constraint" : "min_tokens";
  if (rules.narrowing_field != nullptr) field = rules.narrowing_field;
  return {
      "the constraint, allowed_token_ids, bad_words and min_tokens leave no token to go on with",
      field};
}

}  // namespace

MaskBuilder::MaskBuilder(const AcceptedRequest& request)
    : request_(request), budget_(request.rules->budget) {
  if (request.rules->grammar) job_ = std::make_shared<MaskJob>(request.rules->grammar);
}

MaskBuilder::~MaskBuilder() { release(); }

void MaskBuilder::release() {
  if (job_) std::exchange(job_, nullptr)->stop.request_stop();
}

bool MaskBuilder::fill(std::span<const TokenId> reply, Mask masks,
                       std::span<const TokenId> drafts) {
  if (!job_) {
    std::ranges::fill(masks, ~0U);
  } else if (!follow_grammar(reply, masks, drafts)) {
    return false;
  } else if (job_->fault) {
    is_at_end_ = true;
    fault_ = std::make_shared<Fault>(*job_->fault);
    return true;
  }
  const std::size_t words = masks.size() / (1 + drafts.size());
  finish_mask(reply, 0, budget_, masks.first(words));
  is_at_end_ = std::ranges::none_of(masks.first(words), std::identity());
  if (is_at_end_ && !(job_ && job_->matcher.is_complete())) {
    fault_ = std::make_shared<Fault>(no_token_left(*request_.rules));
  }
  if (drafts.empty()) return true;

  drafted_.resize(reply_size_);
  drafted_.insert(drafted_.end(), reply.begin() + std::ssize(drafted_), reply.end());
  reply_size_ = reply.size();
  std::optional<ReasoningBudget> budget = budget_;
  int row = 0;
  for (; row < std::ssize(drafts) && has_token(masks.subspan(row * words), drafts[row]); ++row) {
    drafted_.push_back(drafts[row]);
    finish_mask(drafted_, row + 1, budget, masks.subspan((row + 1) * words, words));
  }
  std::ranges::fill(masks.subspan((row + 1) * words), 0);
  return true;
}

void MaskBuilder::finish_mask(std::span<const TokenId> reply, int drafts,
                              std::optional<ReasoningBudget>& budget, Mask mask) {
  if (const auto forced = budget ? budget->forced_after(reply) : std::nullopt) {
    std::ranges::fill(mask, 0);
    set_token(mask, *forced, true);
    return;
  }
  if (job_ && job_->matcher.is_complete(drafts)) set_endings(mask, request_, true);
  apply_rules(reply, mask);
}

bool MaskBuilder::is_done() const {
  const TokenRules& rules = *request_.rules;
  return !rules.grammar && rules.narrowing_field == nullptr && budget_->is_over();
}

/// Leaves the masks empty unless it has them.
bool MaskBuilder::follow_grammar(std::span<const TokenId> reply, Mask masks,
                                 std::span<const TokenId> drafts) {
  MaskJob& job = *job_;
  const MaskJob::Stage stage = job.stage;
  if (stage == MaskJob::Stage::kUnderWay) return false;
  if (stage == MaskJob::Stage::kDone) {
    if (!job.fault) std::ranges::copy(std::span(job.masks).first(masks.size()), masks.begin());
    job.stage = MaskJob::Stage::kIdle;
    return true;
  }
  if (job.matcher.fill_if_known(reply, masks, drafts)) return true;
  std::ranges::fill(masks, 0);
  job.reply.insert(job.reply.end(), reply.begin() + std::ssize(job.reply), reply.end());
  job.drafts.assign(drafts.begin(), drafts.end());
  job.masks.resize(masks.size());
  return false;
}

void MaskBuilder::apply_rules(std::span<const TokenId> reply, Mask mask) {
  const TokenRules& rules = *request_.rules;
  if (rules.narrowing_field != nullptr) {
    std::ranges::transform(mask, rules.allowed, mask.begin(), std::bit_and());
  }
  // Its last bits may be of no token.
  mask.back() &= rules.allowed.back();
  const auto [first, end] = rules.bad_words.equal_range(reply.empty() ? kNoToken : reply.back());
  for (const auto& entry : std::ranges::subrange(first, end)) {
    const std::span word = entry.second;
    if (ends_with(reply, word.first(word.size() - 1))) set_token(mask, word.back(), false);
  }
  // Biases ban these too, but only this shows whether any token is left.
  if (std::ssize(reply) < request_.min_tokens) set_endings(mask, request_, false);
}

}  // namespace sailfin
