#pragma once

#include <numbers>

#include "ops/weights.h"

namespace sailfin::cuda {

/// A Gating with what the host can multiply out: its sigmoid is 1 / (1 + 2^(linear g + cubic g^3)).
struct GatingTerms {
  static GatingTerms of(const Gating& gating) {
    constexpr float kFactor = -std::numbers::log2e_v<float>;
    return {kFactor * gating.alpha, kFactor * gating.cubic, gating.limit, gating.up_offset};
  }

  float linear;
  float cubic;
  float limit;
  float up_offset;
};

}  // namespace sailfin::cuda
