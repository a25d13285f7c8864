// Worst cases compound through two products until a wrong scale would pass. So each rounding counts
// as an independent error, uniform up to its worst case, and variances are carried to the output.
// The weights' random signs make the errors independent even where a back end's are not.

#include "backends/moe_reference.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "backends/quantized_layer.h"

namespace sailfin::harness {
namespace {

/// A relative rounding's worst case is that of a power of two, so these are eight real deviations.
constexpr double kDeviations = 6;
/// Of a score or a routing weight in float32, relative: fast exponentials, their sum, quotients.
constexpr double kScoreError = 0x1p-18;

double square(double value) { return value * value; }

struct Estimate {
  double value = 0;
  double variance = 0;

  void allow(double worst_case) { variance += square(worst_case) / 3; }
  void allow_rounding(DType type) { allow(rounding_error(type, value)); }
};

Estimate multiply(const std::vector<Estimate>& input, const HostMatrix& matrix,
                  const std::vector<float>& bias, std::int64_t row, const Precision& precision) {
  const float* const weights = matrix.row(row);
  const std::int64_t count = std::ssize(input);
  double sum = 0;
  double variance = 0;
  double magnitude = 0;
  double squares = 0;
  double input_squares = 0;
  double highest = 0;
  double lowest = 0;
  for (std::int64_t i = 0; i < count; ++i) {
    const double term = input[i].value * weights[i];
    sum += term;
    variance += input[i].variance * square(weights[i]);
    magnitude += std::abs(term);
    squares += square(term);
    input_squares += square(input[i].value);
    highest = std::max(highest, sum);
    lowest = std::min(lowest, sum);
  }
  Estimate product = {sum + (bias.empty() ? 0 : bias[row]), variance};
  // Each weight may be rounded as it is dequantized.
  product.allow(unit_roundoff(precision.type) * std::sqrt(squares) +
                smallest_step(precision.type) * std::sqrt(input_squares));
  product.allow(summation_error(count, magnitude));
  if (precision.has_fp8_inputs) product.allow(fp8_summation_error(count, highest - lowest));
  product.allow_rounding(precision.type);
  return product;
}

Estimate gate(const Gating& gating, const Estimate& gate, const Estimate& up, DType type) {
  // In the exponential, the sum, the quotient and the product.
  constexpr int kRoundings = 4;
  const double first = gate_factor(gating, gate.value);
  const double second = up_factor(gating, up.value);
  // Clamping makes no error larger. The slope changes by at most half of the change in `logit`.
  const double logit = gating.alpha * std::min<double>(gate.value, gating.limit);
  const double sigmoid = 1 / (1 + std::exp(-logit));
  const double slope = std::abs(sigmoid + logit * sigmoid * (1 - sigmoid)) +
                       kDeviations * gating.alpha * std::sqrt(gate.variance) / 2;
  Estimate gated = {first * second, square(slope) * gate.variance * (square(second) + up.variance) +
                                        square(first) * up.variance};
  for (int i = 0; i < kRoundings; ++i) gated.allow_rounding(type);
  return gated;
}

/// A scale of zero is found from the values. A static one must be large enough to clip none.
void allow_fp8_rounding(std::vector<Estimate>& values, double scale) {
  constexpr double kUnitRoundoff = 0x1p-4;
  constexpr double kHalfOfSmallestStep = 0x1p-10;
  double largest = 0;
  for (const Estimate& each : values) largest = std::max(largest, std::abs(each.value));
  if (scale == 0) scale = largest / kLargestFloat8;
  for (Estimate& each : values) {
    each.allow(std::max(kUnitRoundoff * std::abs(each.value), kHalfOfSmallestStep * scale));
  }
}

void add_expert(const HostExpert& expert, const Precision& precision,
                const std::vector<Estimate>& input, double weight, std::vector<Estimate>& sums) {
  const std::int64_t intermediate = expert.down.columns;
  std::vector<Estimate> gated(intermediate);
  for (std::int64_t i = 0; i < intermediate; ++i) {
    gated[i] =
        gate(expert.gating, multiply(input, expert.gate_up, expert.gate_up_bias, i, precision),
             multiply(input, expert.gate_up, expert.gate_up_bias, intermediate + i, precision),
             precision.type);
  }
  if (precision.has_fp8_inputs) allow_fp8_rounding(gated, expert.gated_scale);
  for (std::int64_t i = 0; i < expert.down.rows; ++i) {
    const Estimate output = multiply(gated, expert.down, expert.down_bias, i, precision);
    sums[i].value += weight * output.value;
    sums[i].variance += square(weight) * output.variance;
    sums[i].allow(kScoreError * weight * output.value);
    // The output may be rounded after it is weighted, when it may be subnormal.
    sums[i].allow(smallest_step(precision.type));
  }
}

std::vector<double> scores_of(const HostRouting& routing, const float* logits) {
  const Routing& options = routing.options;
  std::vector<double> scores(logits, logits + options.experts.value);
  for (std::size_t i = 0; i < routing.logit_bias.size(); ++i) scores[i] += routing.logit_bias[i];
  if (options.scoring == Scoring::kSigmoid) {
    for (double& score : scores) score = 1 / (1 + std::exp(-score));
    return scores;
  }
  const double largest = std::ranges::max(scores);
  for (double& score : scores) score = std::exp(score - largest);
  const double sum = std::accumulate(scores.begin(), scores.end(), 0.0);
  for (double& score : scores) score /= sum;
  return scores;
}

}  // namespace

Route route(const HostRouting& routing, const float* logits) {
  const Routing& options = routing.options;
  const std::vector<double> scores = scores_of(routing, logits);
  const auto bias = [&](int expert) -> double {
    return routing.selection_bias.empty() ? 0 : routing.selection_bias[expert];
  };
  const auto key = [&](int expert) { return scores[expert] + bias(expert); };
  const auto error = [&](int expert) {
    return 2 * kScoreError * (scores[expert] + std::abs(bias(expert)));
  };
  std::vector<std::int32_t> order(scores.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(), key);

  Route route;
  if (options.groups > 0) {
    const int size = options.experts.value / options.groups;
    std::vector<int> counts(options.groups);
    std::vector<double> sums(options.groups);
    double most_error = 0;
    for (const int expert : order) {
      if (++counts[expert / size] <= 2) sums[expert / size] += key(expert);
      most_error = std::max(most_error, error(expert));
    }
    std::vector<double> ranked = sums;
    std::ranges::sort(ranked, std::greater());
    const double bar = ranked[options.top_groups - 1];
    route.is_clear = bar - ranked.at(options.top_groups) > 4 * most_error;
    std::erase_if(order, [&](int expert) { return sums[expert / size] < bar; });
  }
  route.experts = {order.begin(), order.begin() + options.top_k};
  double sum = 0;
  for (const int expert : route.experts) sum += scores[expert];
  for (const int expert : route.experts) {
    route.weights.push_back(scores[expert] / (options.renormalizes ? sum : 1) * options.scale);
    if (!routing.expert_scales.empty()) route.weights.back() *= routing.expert_scales[expert];
  }
  if (options.shared != SharedWeight::kNone) {
    const int last = options.experts.value;
    route.experts.push_back(last);
    route.weights.push_back(
        options.shared == SharedWeight::kGated ? 1 / (1 + std::exp(-double{logits[last]})) : 1);
  }
  if (options.top_k < std::ssize(order)) {
    const int last = order[options.top_k - 1];
    const int next = order[options.top_k];
    route.is_clear &= key(last) - error(last) > key(next) + error(next);
  }
  return route;
}

std::vector<Expected> expected_moe(std::span<const HostExpert> experts, const Precision& precision,
                                   const HostRouting& routing, const Route& route,
                                   const float* input, const float* shared) {
  const std::int64_t hidden = experts.front().down.rows;
  std::vector<Estimate> exact_input(hidden);
  for (std::int64_t i = 0; i < hidden; ++i) exact_input[i].value = input[i];
  std::vector<Estimate> sums(hidden);
  bool reaches_expert = false;
  for (std::size_t i = 0; i < route.experts.size(); ++i) {
    const int global = route.experts[i];
    const int local = routing.expert_map.empty() ? global : routing.expert_map[global];
    if (local == kAbsentExpert) continue;
    add_expert(experts[local], precision, exact_input, route.weights[i], sums);
    reaches_expert = true;
  }
  std::vector<Expected> expected(hidden);
  for (std::int64_t i = 0; i < hidden; ++i) {
    const double addend = shared != nullptr ? shared[i] : 0;
    expected[i].value = sums[i].value + addend;
    if (!reaches_expert) continue;
    expected[i].tolerance = kDeviations * std::sqrt(sums[i].variance) +
                            summation_error(std::ssize(route.experts), std::abs(addend)) +
                            rounding_error(precision.type, expected[i].value);
  }
  return expected;
}

}  // namespace sailfin::harness
