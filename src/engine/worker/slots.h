#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "engine/config/settings.h"
#include "ops/ops.h"

namespace sailfin {

/// What the device keeps for each running sequence, and the rows that it derives from that.
class Slots {
 public:
  Slots(Device& device, Stream& stream, const Settings& settings, int groups);

  /// The device memory that one takes. Throws Error if their pages cannot be counted.
  static std::size_t bytes(const Settings& settings, int groups);

  const SlotState& state() const { return placing_.state; }
  std::span<const std::int32_t> newest() const {
    return {state().newest, state().newest_of(state().slots)};
  }
  /// All but what a step brings.
  const PlaceRowsArgs& placing() const { return placing_; }
  /// One for each row, as SampleArgs::drawn.
  std::int32_t* drawn() const { return drawn_; }
  /// Gives StepPart::steps, for the rows from `first_row` on. `step` has the scalars.
  std::vector<Step> steps_from(Step step, std::int64_t first_row) const;

  void cache_tokens(const TokenCache& cache) { placing_.token_cache = cache; }

 private:
  Slots() = default;
  /// Places the arrays from `start` on, which may be null. Returns the size of them all.
  std::size_t lay_out(const Settings& settings, int groups, std::byte* start);

  Buffer memory_;
  PlaceRowsArgs placing_;
  std::int32_t* drawn_ = nullptr;
};

}  // namespace sailfin
