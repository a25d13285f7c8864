#include <span>
#include <vector>

#include "backends/cpu/operations.h"
#include "backends/cpu/span_list.h"

namespace sailfin::cpu {

std::vector<SequenceSpan> read_plan(const std::byte* plan, const Step& step) {
  const std::span<const SequenceSpan> planned = SpanList<SequenceSpan>::read(plan);
  std::vector<SequenceSpan> sequences(planned.begin(), planned.end());
  for (SequenceSpan& sequence : sequences) {
    if (sequence.slack == 0) continue;
    sequence.context_length = step.positions[sequence.first_row] + sequence.query_count;
    sequence.slack = 0;
  }
  return sequences;
}

}  // namespace sailfin::cpu
