#include "engine/worker/slots.h"

#include <limits>

#include "core/error.h"
#include "ops/carver.h"

namespace sailfin {

Slots::Slots(Device& device, Stream& stream, const Settings& settings, int groups)
    : memory_(device.allocate(bytes(settings, groups))) {
  // Page tables must hold valid ids even where a sequence has no page.
  stream.zero(memory_.get(), lay_out(settings, groups, memory_.get()));
}

std::size_t Slots::bytes(const Settings& settings, int groups) {
  if (std::int64_t{settings.slots()} * settings.pages_per_slot() >
      std::numeric_limits<std::int32_t>::max()) {
    fail("{} sequences of {} tokens have too many pages; lower --max-num-seqs or --max-model-len",
         settings.slots(), settings.max_length);
  }
  return Slots().lay_out(settings, groups, nullptr);
}

std::vector<Step> Slots::steps_from(Step step, std::int64_t first_row) const {
  step.tokens = placing_.tokens + first_row;
  step.positions = placing_.positions + first_row;
  std::vector steps(state().groups, step);
  for (int group = 0; group < state().groups; ++group) {
    steps[group].cache_slots = placing_.cache_slots + group * placing_.most_rows + first_row;
    steps[group].pages = state().pages_of(group, 0);
  }
  return steps;
}

std::size_t Slots::lay_out(const Settings& settings, int groups, std::byte* start) {
  Carver carver(start);
  const auto take = [&](std::size_t count) { return carver.array<std::int32_t>(count); };
  const std::size_t slots = settings.slots();
  const std::size_t rows = settings.limits.rows;
  placing_ = {.state = {.lengths = take(slots),
                        .newest = take(slots * (1 + kMostDrafts)),
                        .page_tables = take(groups * slots * settings.pages_per_slot()),
                        .slots = settings.slots(),
                        .groups = groups,
                        .pages_per_slot = settings.pages_per_slot(),
                        .page_size = settings.page_size,
                        .drafted = take(slots)},
              .tokens = take(rows),
              .positions = take(rows),
              .cache_slots = take(groups * rows),
              .most_rows = settings.limits.rows};
  drawn_ = take(rows);
  const auto& vision = settings.images.vision;
  if (vision && vision->rope_sections) placing_.rope_positions = take(rows);
  return carver.size();
}

}  // namespace sailfin
