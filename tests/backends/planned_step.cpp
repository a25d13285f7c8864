#include "backends/planned_step.h"

#include <algorithm>
#include <limits>

namespace sailfin::harness {

PlannedStep::PlannedStep(TestBench& bench, const PagedCache& cache, StepLimits limits,
                         std::int64_t qkv_width)
    : bench_(bench),
      cache_(cache),
      context_(bench.context({.limits = limits,
                              .attention = {cache.shape()},
                              .widest_layer = cache.qkv_width(),
                              .max_length = cache.longest()})),
      plan_(bench.planner().attention_plan_bytes(cache.shape(), limits)),
      device_plan_(bench.poisoned<std::byte>(plan_.size())),
      qkv_(bench.poisoned(limits.rows, qkv_width, bench.activation_type())),
      step_(cache.allocate_step(limits.rows)) {
  EXPECT_EQ(plan_.size() % 16, 0U);
}

void PlannedStep::load(const std::vector<Chunk>& chunks, const HostMatrix& queries,
                       std::int64_t first_column) {
  spans_ = cache_.load_step(chunks, step_);
  bench_.planner().plan_attention(context_, cache_.shape(), spans_, step_, plan_);
  bench_.overwrite(device_plan_, plan_);

  HostMatrix qkv(qkv_.rows, qkv_.columns);
  std::ranges::fill(qkv.values, std::numeric_limits<float>::quiet_NaN());
  for (std::int64_t row = 0; row < queries.rows; ++row) {
    std::copy_n(queries.row(row), queries.columns, qkv.row(row) + first_column);
  }
  bench_.overwrite(qkv_, qkv);
}

}  // namespace sailfin::harness
