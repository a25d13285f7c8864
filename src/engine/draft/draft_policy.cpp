#include "engine/draft/draft_policy.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "ops/slots.h"

namespace sailfin {
namespace {

constexpr int kLongMatch = 6;

// The chance of a draft before any was tried, and for how many trials that counts.
constexpr double kShortMatchChance = 0.3;
constexpr double kLongMatchChance = 0.75;
constexpr double kModelChance = 0.7;
constexpr double kPriorTrials = 1.5;

/// What is left of a record after a step with drafts.
constexpr float kKeptAfterTrial = 0.93F;
/// The same after one without, which also brings back some of the first belief. So a choice whose
/// drafts have failed tries again now and then.
constexpr float kKeptWhileIdle = 0.998F;

/// What any drafts add to a step, in kernels that are slower than those for one row.
constexpr double kVerifyingOverhead = 1.04;

}  // namespace

DraftPolicy::DraftPolicy(DraftSettings settings, const StepCost& target,
                         std::optional<StepCost> drafter)
    : settings_(std::move(settings)), target_(target), drafter_(drafter) {}

void DraftPolicy::learn(Acceptance& acceptance, int drafts, int accepted) {
  Acceptance::Record& record = acceptance.records.at(acceptance.kind);
  const float kept = drafts > 0 ? kKeptAfterTrial : kKeptWhileIdle;
  record.tried = record.tried * kept + static_cast<float>(std::min(accepted + 1, drafts));
  record.accepted = record.accepted * kept + static_cast<float>(accepted);
  record.belief = record.belief * kept + (drafts > 0 ? 0 : 1 - kept);
}

int DraftPolicy::choose(Acceptance& acceptance, const Situation& now) const {
  // Even without a match: where the host runs ahead, the next step may have one.
  if (!settings_.asked.adapts) return std::max(most_for(now.batch), 0);
  double prior = kModelChance;
  if (!drafter_) {
    const Speculation& asked = settings_.asked;
    const int match = asked.is_pinned() ? *asked.most_match : now.matched_tokens;
    if (match < *asked.least_match) return 0;
    acceptance.kind = match >= std::min(kLongMatch, *asked.most_match) ? 1 : 0;
    prior = acceptance.kind == 1 ? kLongMatchChance : kShortMatchChance;
  }
  const Acceptance::Record& record = acceptance.records.at(acceptance.kind);
  const double believed = kPriorTrials * record.belief;
  const double chance = (record.accepted + prior * believed) / (record.tried + believed);

  const int pass_rows = drafter_ ? std::min(settings_.pass_rows(), 1 + most_for(now.batch)) : 0;
  const double pass =
      drafter_ ? drafter_->seconds(now.batch, pass_rows, now.length, now.read_share) : 0;
  const bool is_one_pass = drafter_ && settings_.source->spec().block;
  double best_rate = 1 / target_.seconds(now.batch, 1, now.length, now.read_share);
  int best = 0;
  double tokens = 1;
  double reach = 1;
  for (int drafts = 1, most = most_for(now.batch); drafts <= most; ++drafts) {
    tokens += reach *= chance;
    const double rate =
        tokens /
        (target_.seconds(now.batch, 1 + drafts, now.length, now.read_share) * kVerifyingOverhead +
         pass * (is_one_pass ? 1 : drafts));
    if (rate <= best_rate) continue;
    best_rate = rate;
    best = drafts;
  }
  return best;
}

int DraftPolicy::most_for(int batch) const {
  int most = settings_.most_drafts;
  // A limit holds through the gap that follows it, as in vLLM.
  for (const DraftLimit& limit : settings_.asked.by_batch) {
    if (limit.first_batch <= batch) most = std::min(settings_.most_drafts, limit.most_drafts);
  }
  return std::min(most, kMostRowsWithDrafts / batch - 1);
}

int pinned_drafts(const Speculation& asked, std::uint64_t seed, int position) {
  if (!asked.is_pinned()) return SampledRun::kUnpinned;
  const double uniform = static_cast<double>(random_bits(~seed, position) >> 11) * 0x1p-53;
  if (asked.pinned_length) {
    return static_cast<int>(std::min<double>(*asked.pinned_length - 1 + uniform, kMostDrafts));
  }
  return static_cast<int>(
      std::ranges::count_if(asked.pinned_rates, [&](double rate) { return uniform < rate; }));
}

}  // namespace sailfin
