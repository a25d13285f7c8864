#include "backends/cuda/plans/segment_plan.h"

#include <algorithm>
#include <functional>

namespace sailfin::cuda {
namespace {

/// A row stays whole if a warp's fair share is at least this many times as long.
constexpr int kRunsInAShare = 3;

int length_of(const SegmentRun& run) { return run.keys.end_key - run.keys.first_key; }

void sort_longest_first(std::vector<SegmentRun>& runs) {
  std::ranges::stable_sort(runs, std::greater(), length_of);
}

int count_segments(const DecodeSequence& row) {
  int count = 0;
  for (int key = row.first_key; key < row.end_key; key = segment_end(key)) ++count;
  return count;
}

}  // namespace

std::vector<SegmentRun> plan_segment_runs(std::span<const DecodeSequence> rows, int bundles,
                                          const Gpu& gpu) {
  std::vector<SegmentRun> runs;
  std::int64_t keys = 0;
  for (const DecodeSequence& row : rows) keys += length_of(runs.emplace_back(SegmentRun{row}));
  sort_longest_first(runs);
  const int warps = gpu.multiprocessors * kResidentSegmentBlocks * kSegmentWarps;
  const std::int64_t longest_whole = keys * bundles / warps / kRunsInAShare;

  int partials = 0;
  for (std::size_t i = 0; i < rows.size() && length_of(runs[i]) > longest_whole; ++i) {
    const DecodeSequence row = runs[i].keys;
    const int count = count_segments(row);
    if (count == 1 || partials + count > kSegmentPartials / bundles) continue;
    SegmentRun run = {.keys = row, .piece = {partials, 0, count}};
    for (; run.piece.index < count; ++run.piece.index) {
      run.keys.end_key = std::min(segment_end(run.keys.first_key), row.end_key);
      if (run.piece.index == 0) {
        runs[i] = run;
      } else {
        runs.push_back(run);
      }
      run.keys.first_key = run.keys.end_key;
    }
    partials += count;
  }
  sort_longest_first(runs);
  return runs;
}

}  // namespace sailfin::cuda
