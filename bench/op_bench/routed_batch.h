#pragma once

#include <cstdint>

#include "ops/ops.h"

namespace sailfin::bench {

/// A batch's way through a layer of experts, under one router.
class RoutedBatch {
 public:
  /// Runs the router once and waits for it, to learn which experts it chooses.
  RoutedBatch(Device& device, const Context& context, const Matrix& input, const Weight& router,
              std::int32_t top_k);

  /// The product that gives the logits, which are always the same.
  const LinearArgs& router() const { return router_; }
  /// How many experts get at least one row.
  int chosen_experts() const { return chosen_experts_; }

 private:
  Buffer logits_;
  LinearArgs router_;
  int chosen_experts_ = 0;
};

}  // namespace sailfin::bench
