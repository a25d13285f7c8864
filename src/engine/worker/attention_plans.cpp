#include "engine/worker/attention_plans.h"

#include <algorithm>
#include <utility>

namespace sailfin {

AttentionPlans::AttentionPlans(const Planner& planner, const Context& context,
                               std::vector<AttentionShape> shapes, const StepLimits& limits)
    : planner_(planner),
      context_(context),
      shapes_(std::move(shapes)),
      most_sequences_(limits.sequences) {}

std::size_t AttentionPlans::bytes(int rows) const {
  std::size_t total = 0;
  for (const AttentionShape& shape : shapes_) total += bytes(shape, rows);
  return total;
}

std::vector<const std::byte*> AttentionPlans::write(std::span<const SequenceSpan> spans,
                                                    const Step& step, SectionWriter& writer) const {
  std::vector<const std::byte*> plans(shapes_.size());
  for (std::size_t i = 0; i < shapes_.size() && step.rows > 0; ++i) {
    planner_.plan_attention(context_, shapes_[i], spans, step,
                            writer.take(bytes(shapes_[i], step.rows), plans[i]));
  }
  return plans;
}

std::size_t AttentionPlans::bytes(const AttentionShape& shape, int rows) const {
  return planner_.attention_plan_bytes(
      shape, {.rows = rows, .sequences = std::min(rows, most_sequences_)});
}

}  // namespace sailfin
