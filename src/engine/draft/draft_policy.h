#pragma once

#include <cstdint>
#include <optional>

#include "engine/draft/acceptance.h"
#include "engine/draft/draft_settings.h"
#include "engine/step_cost.h"

namespace sailfin {

/// Decides how many drafts a choice verifies: as many as give it the most tokens for the time of a
/// step, if all in its batch did the same. It goes by the choice's own past and the batch's size.
class DraftPolicy {
 public:
  struct Situation {
    /// The sequences that run beside it, and itself.
    int batch = 0;
    int length = 0;
    /// As SampleResult::matched_tokens.
    int matched_tokens = 0;
    /// That of its batch's latest step. Shared keys leave less reading for drafts to hide behind.
    double read_share = 1;
  };

  /// `drafter` is that of a model's pass, and unset for lookup.
  DraftPolicy(DraftSettings settings, const StepCost& target, std::optional<StepCost> drafter);

  /// For each step in which the choice sampled, with drafts or without.
  static void learn(Acceptance& acceptance, int drafts, int accepted);
  int choose(Acceptance& acceptance, const Situation& now) const;

 private:
  int most_for(int batch) const;

  DraftSettings settings_;
  StepCost target_;
  std::optional<StepCost> drafter_;
};

/// As SampledRun::pinned_drafts, for the step that starts at `position`.
int pinned_drafts(const Speculation& asked, std::uint64_t seed, int position);

}  // namespace sailfin
