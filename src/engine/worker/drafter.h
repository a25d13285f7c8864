#pragma once

#include <functional>
#include <memory>

#include "engine/worker/step_packer.h"
#include "ops/ops.h"

namespace sailfin {

/// Guesses the tokens that follow a sequence's newest. Its guesses decide only how many tokens a
/// step gains, never which.
class Drafter {
 public:
  virtual ~Drafter() = default;

  /// Queues work that writes Settings::most_drafts drafts to the slot of each of the step's runs,
  /// whose tokens have been committed. All ranks of a TP group must write the same.
  virtual void draft(const Context& context, const PackedStep& step, const SlotState& state) = 0;
};

/// Makes one for each rank.
using DrafterFactory = std::function<std::unique_ptr<Drafter>(Device& device)>;

}  // namespace sailfin
