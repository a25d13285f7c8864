// A plan is only the list of a step's sequences. The ops divide the work as they run.

#include <algorithm>
#include <cstring>
#include <span>
#include <vector>

#include "backends/cpu/operations.h"
#include "core/error.h"

namespace sailfin::cpu {
namespace {

/// The sequences follow it in a plan.
struct alignas(16) PlanHeader {
  std::size_t sequences = 0;
};

}  // namespace

std::size_t attention_plan_bytes(const StepLimits& limits) {
  return round_up(sizeof(PlanHeader) + limits.sequences * sizeof(SequenceSpan),
                  alignof(PlanHeader));
}

void plan_attention(std::span<const SequenceSpan> sequences, std::span<std::byte> plan) {
  const PlanHeader header = {sequences.size()};
  if (plan.size() < sizeof(header) + sequences.size_bytes()) {
    fail("an attention plan of {} bytes cannot hold {} sequences", plan.size(), sequences.size());
  }
  std::memcpy(plan.data(), &header, sizeof(header));
  std::ranges::copy(std::as_bytes(sequences), plan.data() + sizeof(header));
}

std::vector<SequenceSpan> read_plan(const std::byte* plan, const Step& step) {
  PlanHeader header;
  std::memcpy(&header, plan, sizeof(header));
  const auto* planned = reinterpret_cast<const SequenceSpan*>(plan + sizeof(header));
  std::vector<SequenceSpan> sequences(planned, planned + header.sequences);
  for (SequenceSpan& sequence : sequences) {
    if (sequence.slack == 0) continue;
    sequence.context_length = step.positions[sequence.first_row] + sequence.query_count;
    sequence.slack = 0;
  }
  return sequences;
}

}  // namespace sailfin::cpu
