#pragma once

// What the tests of Ops::linear share, whatever the form of the weight.

#include <algorithm>
#include <cmath>

#include "backends/harness.h"

namespace sailfin::harness {

inline Expected expected_gating(const Expected& gate, const Expected& up, DType type) {
  constexpr double kSteepestSlope = 1.1;
  // In the exponential, the sum, the quotient and the product.
  constexpr double kRoundings = 4;
  const double silu = gate.value / (1 + std::exp(-gate.value));
  const double value = silu * up.value;
  return {value, kSteepestSlope * gate.tolerance * (std::abs(up.value) + up.tolerance) +
                     std::abs(silu) * up.tolerance + kRoundings * rounding_error(type, value)};
}

class ProductTest : public OpTest {
 protected:
  Context context_for(const Weight& weight, int rows) {
    return bench().context({.limits = {rows, rows},
                            .widest_layer = std::max(weight.rows, weight.code_columns),
                            .vocab_size = weight.rows});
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
