#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "engine/worker/section_writer.h"
#include "ops/planner.h"

namespace sailfin {

/// Plans a pass's attention for each shape that a model's layers have.
class AttentionPlans {
 public:
  /// `planner` and the context's members must outlive it.
  AttentionPlans(const Planner& planner, const Context& context, std::vector<AttentionShape> shapes,
                 const StepLimits& limits);

  /// What write() takes for a step of so many rows, whatever its spans.
  std::size_t bytes(int rows) const;
  /// Gives StepPart::plans.
  std::vector<const std::byte*> write(std::span<const SequenceSpan> spans, const Step& step,
                                      SectionWriter& writer) const;

 private:
  std::size_t bytes(const AttentionShape& shape, int rows) const;

  const Planner& planner_;
  Context context_;
  std::vector<AttentionShape> shapes_;
  int most_sequences_;
};

}  // namespace sailfin
