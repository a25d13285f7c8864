#include "engine/draft/drafter.h"

#include <algorithm>

#include "engine/draft/model_drafter.h"

namespace sailfin {
namespace {

/// The layer that keeps the most tokens also keeps their ids, in one more plane. So a prefix hit
/// brings them along, and a sequence sees no page that is not its own.
std::size_t token_keeper(std::span<const CacheNeed> needs) {
  const auto reach = [](const CacheNeed& need) {
    if (need.planes.empty()) return 0;
    return need.window == 0 ? INT32_MAX : need.window;
  };
  return std::ranges::max_element(needs, {}, reach) - needs.begin();
}

class LookupDrafter final : public Drafter {
 public:
  explicit LookupDrafter(const Rank& rank)
      : rank_(rank),
        keeper_(token_keeper(rank.target.cache_needs())),
        args_{.state = rank.slots.state(),
              .most_match = *rank.settings.draft.asked.most_match,
              .drafts = rank.settings.draft.most_drafts} {}

  void use_cache(std::span<const CachePlanes> layers) override {
    const CachePlanes& keeper = layers[keeper_];
    args_.cache = {reinterpret_cast<std::int32_t*>(keeper.planes.back()), keeper.group};
    args_.window = rank_.cache.window(keeper.group);
  }

  TokenCache token_cache() const override { return args_.cache; }

  void follow(const PackedStep& step, SampleResult* results) override {
    if (step.run_count == 0) return;
    args_.runs = step.runs;
    args_.run_count = step.run_count;
    args_.results = results;
    rank_.device.ops().look_up(rank_.context, args_);
  }

 private:
  Rank rank_;
  std::size_t keeper_;
  LookUpArgs args_;
};

}  // namespace

std::unique_ptr<Drafter> create_drafter(const Drafter::Rank& rank) {
  if (rank.settings.draft.source) return std::make_unique<ModelDrafter>(rank);
  if (rank.settings.draft.looks_up()) return std::make_unique<LookupDrafter>(rank);
  return nullptr;
}

void add_cache_needs(const Settings& settings, const ModelOptions& target,
                     std::vector<CacheNeed>& needs) {
  if (settings.draft.looks_up()) needs[token_keeper(needs)].planes.push_back(sizeof(TokenId));
  if (!settings.draft.source) return;
  const ModelSpec& model = settings.draft.source->spec().model;
  const std::vector<CacheNeed> own = cache_needs(model, drafter_options(model, target));
  needs.insert(needs.end(), own.begin(), own.end());
}

}  // namespace sailfin
