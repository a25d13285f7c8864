#pragma once

#include <cstddef>
#include <cstdint>

#include "engine/config/settings.h"
#include "ops/ops.h"

namespace sailfin {

/// What the device keeps for each running sequence, and the rows that it derives from that.
class Slots {
 public:
  Slots(Device& device, Stream& stream, const Settings& settings, int groups);

  /// The device memory that one takes.
  static std::size_t bytes(const Settings& settings, int groups);

  const SlotState& state() const { return placing_.state; }
  /// All but what a step brings.
  const PlaceRowsArgs& placing() const { return placing_; }
  /// One for each row, as SampleArgs::drawn.
  std::int32_t* drawn() const { return drawn_; }
  /// Points `step` to the rows from `first_row` on, as a group of the cache sees them.
  void point(Step& step, int group, std::int64_t first_row) const;

 private:
  Slots() = default;
  /// Places the arrays from `start` on, which may be null. Returns the size of them all.
  std::size_t lay_out(const Settings& settings, int groups, std::byte* start);

  Buffer memory_;
  PlaceRowsArgs placing_;
  std::int32_t* drawn_ = nullptr;
};

}  // namespace sailfin
