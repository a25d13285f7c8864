#include "backends/cuda/plans/state_plan.h"

#include <algorithm>
#include <functional>
#include <vector>

#include "core/error.h"

namespace sailfin::cuda {

int most_chunks(const StepLimits& limits) {
  const int prefills = std::min(limits.sequences, limits.rows / (kMostDecodeRows + 1));
  return limits.rows / kChunkRows + 2 * prefills;
}

std::size_t state_plan_size(const StepLimits& limits) {
  return round_up(sizeof(StatePlanHeader) + limits.sequences * sizeof(StateSpan) +
                      most_chunks(limits) * sizeof(ChunkName),
                  alignof(StatePlanHeader));
}

void write_state_plan(const Tuning& tuning, std::span<const StateSpan> spans,
                      std::span<std::byte> plan) {
  std::vector<StateSpan> sorted(spans.begin(), spans.end());
  std::ranges::stable_sort(sorted, std::greater(), &StateSpan::rows);
  StatePlanHeader header = {.spans = static_cast<std::int32_t>(sorted.size())};
  std::vector<ChunkName> chunks;
  for (const StateSpan& span : sorted) {
    if (span.rows <= kMostDecodeRows || tuning.is_deterministic()) break;
    const int count = ceil_div(span.rows, kChunkRows) + (span.snapshot == kNoState ? 0 : 1);
    for (int index = 0; index < count; ++index) chunks.push_back({header.chunked_spans, index});
    ++header.chunked_spans;
  }
  header.chunks = static_cast<std::int32_t>(chunks.size());

  std::size_t used = 0;
  for (const std::span<const std::byte> section :
       {std::as_bytes(std::span(&header, 1)), std::as_bytes(std::span(sorted)),
        std::as_bytes(std::span(chunks))}) {
    if (used + section.size() > plan.size()) {
      fail("a step exceeds the {} bytes of its plan for recurrent layers", plan.size());
    }
    std::ranges::copy(section, plan.data() + used);
    used += section.size();
  }
}

}  // namespace sailfin::cuda
