#pragma once

#include <functional>
#include <span>

#include "scheduler/sequence.h"

namespace sailfin {

/// Keeps steps short while sequences decode, since each of those gets a token only once a step. It
/// goes by an estimate and reads no clock, so that a load is always cut into the same steps.
struct StepPace {
  /// With so many in the queue, getting through it counts for more than the gaps between tokens.
  static constexpr int kBacklog = 4;

  /// What `rows` positions from `start` add to the time of a step. Without it there is no limit.
  std::function<double(int start, int rows)> seconds;
  /// For a whole step.
  double step_seconds = 0;
  /// The least for the prompts of a step, under a backlog.
  double backlog_seconds = 0;
  /// A step that is cut for its time has a multiple of so many rows.
  int tile_rows = 1;

  double seconds_of(const Chunk& chunk) const;
  /// What a step's decoding leaves to prompts, with `waiting` more in the queue.
  double left_by(std::span<const Chunk> decodes, int waiting) const;
  /// How many of `rows` positions from `start` to add to `step`, which has `budget` seconds left.
  /// It is never none.
  int rows_within(double budget, int start, int rows, std::span<const Chunk> step) const;
};

}  // namespace sailfin
