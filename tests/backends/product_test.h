#pragma once

// What the tests of Ops::linear share, whatever the form of the weight.

#include <algorithm>
#include <cmath>

#include "backends/harness.h"

namespace sailfin::harness {

/// MiniMax-M3's.
inline constexpr Gating kRealGating = {.alpha = 1.702F, .limit = 7, .up_offset = 1};
/// Its limit is one that the results of random layers often pass.
inline constexpr Gating kTightGating = {.alpha = 1.702F, .limit = 0.75F, .up_offset = 1};

/// The two factors of a gated value.
inline double gate_factor(const Gating& gating, double gate) {
  gate = std::min<double>(gate, gating.limit);
  return gate / (1 + std::exp(-(gating.alpha + gating.cubic * gate * gate) * gate));
}
inline double up_factor(const Gating& gating, double up) {
  return std::clamp<double>(up, -gating.limit, gating.limit) + gating.up_offset;
}

inline Expected expected_gating(const Gating& gating, const Expected& gate, const Expected& up,
                                DType type) {
  // The first holds whatever alpha is, and the second is GELU's.
  const double steepest_slope = gating.cubic == 0 ? 1.1 : 1.13;
  // In the exponential, the sum, the quotient and the product.
  constexpr double kRoundings = 4;
  const double first = gate_factor(gating, gate.value);
  const double second = up_factor(gating, up.value);
  const double value = first * second;
  return {value, steepest_slope * gate.tolerance * (std::abs(second) + up.tolerance) +
                     std::abs(first) * up.tolerance + kRoundings * rounding_error(type, value)};
}

class ProductTest : public OpTest {
 protected:
  Context context_for(const Weight& weight, int rows) {
    return bench().context({.limits = {rows, rows},
                            .widest_layer = std::max(weight.rows, weight.code_columns),
                            .vocab_size = weight.rows,
                            .layers = {.hidden = static_cast<std::int32_t>(weight.columns)}});
  }

  HostMatrix multiply(const Context& context, const Weight& weight, const HostMatrix& input,
                      DType type) {
    const Matrix output = bench().poisoned(input.rows, weight.outputs(), type);
    bench().ops().linear(context, {.input = bench().upload(input, bench().activation_type()),
                                   .weight = &weight,
                                   .output = output});
    return bench().download(output);
  }
};

}  // namespace sailfin::harness
