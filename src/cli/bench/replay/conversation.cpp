#include "cli/bench/replay/conversation.h"

#include <algorithm>
#include <numeric>
#include <utility>

namespace sailfin::bench {

Agent make_agent(std::vector<Step> steps, RecordedTime start) {
  std::ranges::stable_sort(steps, {}, &Step::start);
  std::vector<int> by_end(steps.size());
  std::iota(by_end.begin(), by_end.end(), 0);
  // The index orders steps that take no time, so that none waits for itself or a later one.
  const auto end_of = [&](int index) { return std::pair(steps[index].end, index); };
  std::ranges::sort(by_end, {}, end_of);
  for (int index = 0; index < std::ssize(steps); ++index) {
    Step& step = steps[index];
    const auto open = std::ranges::lower_bound(by_end, std::pair(step.start, index), {}, end_of);
    step.awaited = static_cast<int>(open - by_end.begin());
    step.gap = step.start - (step.awaited == 0 ? start : steps[open[-1]].end);
  }
  return {std::move(steps), std::move(by_end)};
}

std::vector<Segment> segments_of(const Conversation& conversation, int turn, int length) {
  std::vector<Segment> segments;
  for (; length > 0; turn = conversation.turns[turn].parent) {
    const int shared_len = conversation.turns[turn].shared_len;
    if (length <= shared_len) continue;
    segments.push_back({turn, length});
    length = shared_len;
  }
  std::ranges::reverse(segments);
  return segments;
}

int longest_context(const Conversation& conversation) {
  int longest = 0;
  for (const Turn& turn : conversation.turns) {
    longest = std::max(longest, turn.input_len + turn.output_len);
  }
  return longest;
}

}  // namespace sailfin::bench
