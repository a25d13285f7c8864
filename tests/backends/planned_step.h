#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "backends/paged_cache.h"

namespace sailfin::harness {

/// What the ops that read a cache are given, for steps of a fixed number of rows, all at the same
/// addresses and on one workspace.
class PlannedStep {
 public:
  PlannedStep(TestBench& bench, const PagedCache& cache, StepLimits limits, std::int64_t qkv_width);

  /// Plans a step, and puts its queries into qkv from `first_column` on. Keys and values come from
  /// the cache alone, so all else there is NaN.
  void load(const std::vector<Chunk>& chunks, const HostMatrix& queries, std::int64_t first_column);

  const Context& context() const { return context_; }
  const Matrix& qkv() const { return qkv_; }
  const Step& step() const { return step_; }
  const std::vector<SequenceSpan>& spans() const { return spans_; }
  const std::byte* plan() const { return device_plan_; }

 private:
  TestBench& bench_;
  const PagedCache& cache_;
  Context context_;
  std::vector<std::byte> plan_;
  std::byte* device_plan_;
  Matrix qkv_;
  Step step_;
  std::vector<SequenceSpan> spans_;
};

}  // namespace sailfin::harness
