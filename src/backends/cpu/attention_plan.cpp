// A plan is only the list of a step's sequences. The ops divide the work as they run.

#include <algorithm>
#include <cstring>
#include <span>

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
  return sizeof(PlanHeader) + limits.sequences * sizeof(SequenceSpan);
}

void plan_attention(std::span<const SequenceSpan> sequences, std::span<std::byte> plan) {
  const PlanHeader header = {sequences.size()};
  if (plan.size() < sizeof(header) + sequences.size_bytes()) {
    fail("an attention plan of {} bytes cannot hold {} sequences", plan.size(), sequences.size());
  }
  std::memcpy(plan.data(), &header, sizeof(header));
  std::ranges::copy(std::as_bytes(sequences), plan.data() + sizeof(header));
}

std::span<const SequenceSpan> read_plan(const std::byte* plan) {
  PlanHeader header;
  std::memcpy(&header, plan, sizeof(header));
  return {reinterpret_cast<const SequenceSpan*>(plan + sizeof(header)), header.sequences};
}

}  // namespace sailfin::cpu
