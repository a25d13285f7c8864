#include "engine/draft/draft_settings.h"

#include <algorithm>
#include <utility>

#include "ops/slots.h"
#include "ops/step.h"

namespace sailfin {
namespace {

constexpr int kLookupDrafts = 7;
constexpr int kModelDrafts = 5;
/// One plan serves all passes of a step, whose positions are unsure by the drafts of three steps.
constexpr int kMostModelDrafts = (kMostSlack + 1) / 3;

constexpr int kLeastMatch = 2;
constexpr int kDefaultMostMatch = 16;
/// A longer match says no more, and each token of it is a load that waits for the one before.
constexpr int kMostMatch = 64;

int most_drafts_of(const DraftSource* source, std::optional<int> asked) {
  if (source == nullptr) return std::min(asked.value_or(kLookupDrafts), kMostDrafts);
  const std::optional<DraftBlock>& block = source->spec().block;
  if (!block) return std::min(asked.value_or(kModelDrafts), kMostModelDrafts);
  return std::min({asked.value_or(kMostDrafts), kMostDrafts, block->rows - block->first_row});
}

}  // namespace

DraftSettings DraftSettings::settle(const EngineOptions& options,
                                    std::shared_ptr<const DraftSource> source) {
  Speculation asked = read_speculation(options);
  if (asked.method == DraftMethod::kNone) return {};
  const int most_drafts = most_drafts_of(source.get(), asked.most_drafts);
  const int least = std::min(asked.least_match.value_or(kLeastMatch), kMostMatch);
  asked.most_match =
      std::min(asked.most_match.value_or(std::max(least, kDefaultMostMatch)), kMostMatch);
  asked.least_match = std::min(least, *asked.most_match);
  return {most_drafts, std::move(source), std::move(asked)};
}

}  // namespace sailfin
