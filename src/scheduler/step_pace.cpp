#include "scheduler/step_pace.h"

#include <algorithm>
#include <limits>
#include <ranges>

namespace sailfin {
namespace {

/// A prompt may exceed the budget by this factor, if that spares it a step for a small rest.
constexpr double kLeeway = 1.1;
/// From so many tiles on, a GEMM takes them in pairs.
constexpr int kTilesForPairs = 8;

}  // namespace

double StepPace::seconds_of(const Chunk& chunk) const {
  return seconds ? seconds(chunk.start, chunk.count) : 0;
}

double StepPace::left_by(std::span<const Chunk> decodes, int waiting) const {
  if (!seconds) return std::numeric_limits<double>::infinity();
  double decoding = 0;
  for (const Chunk& chunk : decodes) decoding += seconds_of(chunk);
  // However slow the decoding is, prompts get half of the time.
  return std::max({step_seconds - decoding, decoding, waiting >= kBacklog ? backlog_seconds : 0});
}

int StepPace::rows_within(double budget, int start, int rows, std::span<const Chunk> step) const {
  if (!seconds || seconds(start, rows) <= budget * kLeeway) return rows;
  const auto counts = std::views::iota(0, rows);
  const auto fits = [&](int fewer) { return seconds(start, fewer + 1) <= budget; };
  const auto fitting =
      static_cast<int>(std::ranges::partition_point(counts, fits) - counts.begin());
  int taken = 0;
  for (const Chunk& chunk : step) taken += chunk.count;
  const int tile = taken + fitting >= kTilesForPairs * tile_rows ? 2 * tile_rows : tile_rows;
  const int end = std::max((taken + fitting) / tile * tile, (taken / tile_rows + 1) * tile_rows);
  return std::min(end - taken, rows);
}

}  // namespace sailfin
