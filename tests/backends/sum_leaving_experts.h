#pragma once

#include "ops/moe.h"

namespace sailfin::harness {

/// Makes a Partial pending on any back end. No op can run them.
class SumLeavingExperts final : public ExpertWeights {
 public:
  SumLeavingExperts() : ExpertWeights({}, {1}) {}

  bool can_leave_sum() const override { return true; }
};

}  // namespace sailfin::harness
