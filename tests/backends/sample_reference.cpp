#include "backends/sample_reference.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace sailfin::harness {
namespace {

// What float32 arithmetic may do to a share of the mass, and to a score of up to 26 or so.
constexpr double kFilterSlack = 2e-5;
constexpr double kScoreSlack = 1e-4;

/// exp((logit - max) / temperature) for the tokens that are kept, in the order of `ranking`.
/// `slack` widens min_p and top_p by that fraction, or narrows them if negative.
std::vector<double> kept_weights(std::span<const float> logits,
                                 const std::vector<std::int32_t>& ranking, const SampleRow& row,
                                 double slack) {
  std::vector<double> weights;
  for (const std::int32_t token : ranking) {
    const double weight = std::exp((double{logits[token]} - logits[ranking[0]]) / row.temperature);
    if (weight == 0 || weight < std::min(row.min_p * (1 - slack), 1.0)) break;
    weights.push_back(weight);
  }
  const auto keep_with_ties = [&](std::size_t count) {
    while (count < weights.size() && logits[ranking[count]] == logits[ranking[count - 1]]) ++count;
    weights.resize(std::min(count, weights.size()));
  };
  if (row.top_k > 0) keep_with_ties(row.top_k);
  if (row.top_p < 1) {
    double missing = row.top_p * (1 + slack) * std::accumulate(weights.begin(), weights.end(), 0.0);
    std::size_t count = 0;
    do {
      missing -= weights[count++];
    } while (count < weights.size() && missing > 0);
    keep_with_ties(count);
  }
  return weights;
}

bool has_a_token(std::span<const float> logits) {
  return std::ranges::none_of(logits, [](float logit) { return std::isnan(logit); }) &&
         std::isfinite(std::ranges::max(logits));
}

}  // namespace

std::vector<float> adjust_logits(std::span<const float> logits, const SampleRow& row,
                                 std::span<const LogitBias> biases,
                                 std::span<const std::uint32_t> counts) {
  std::vector<float> adjusted(logits.begin(), logits.end());
  for (const auto& [token, bias, banned_until] : biases.subspan(row.first_bias, row.bias_count)) {
    adjusted[token] += kDrawPosition < banned_until ? -INFINITY : bias;
  }
  for (std::size_t token = 0; token < adjusted.size(); ++token) {
    if (counts[token] == 0) continue;
    double logit = adjusted[token];
    logit *= logit > 0 ? 1.0 / row.repetition_penalty : row.repetition_penalty;
    const double generated = counts[token] % kInPrompt;
    if (generated > 0) logit -= row.frequency_penalty * generated + row.presence_penalty;
    adjusted[token] = logit;
  }
  return adjusted;
}

std::vector<std::int32_t> rank_tokens(std::span<const float> logits) {
  std::vector<std::int32_t> ranking(logits.size());
  std::iota(ranking.begin(), ranking.end(), 0);
  std::ranges::stable_sort(ranking, [logits](int a, int b) { return logits[a] > logits[b]; });
  return ranking;
}

std::vector<double> kept_probabilities(std::span<const float> logits, const SampleRow& row) {
  const std::vector<std::int32_t> ranking = rank_tokens(logits);
  const std::vector<double> weights = kept_weights(logits, ranking, row, 0);
  const double total = std::accumulate(weights.begin(), weights.end(), 0.0);
  std::vector<double> probabilities(logits.size());
  for (std::size_t i = 0; i < weights.size(); ++i) probabilities[ranking[i]] = weights[i] / total;
  return probabilities;
}

std::vector<std::int32_t> acceptable_tokens(std::span<const float> logits, const SampleRow& row) {
  if (!has_a_token(logits)) return {kNoToken};
  if (row.temperature == 0) {
    return {static_cast<std::int32_t>(std::ranges::max_element(logits) - logits.begin())};
  }
  const std::vector<std::int32_t> ranking = rank_tokens(logits);
  const std::size_t surely_kept = kept_weights(logits, ranking, row, -kFilterSlack).size();
  std::vector<double> scores = kept_weights(logits, ranking, row, kFilterSlack);
  for (std::size_t i = 0; i < scores.size(); ++i) {
    scores[i] = std::log(scores[i]) + gumbel_noise(draw_key(row.seed, kDrawPosition), ranking[i]);
  }
  const double best = std::ranges::max(std::span(scores).first(surely_kept));
  std::vector<std::int32_t> tokens;
  for (std::size_t i = 0; i < scores.size(); ++i) {
    if (scores[i] >= best - kScoreSlack) tokens.push_back(ranking[i]);
  }
  return tokens;
}

std::vector<float> process_logits(std::span<const float> logits, const SampleRow& row) {
  std::vector<float> processed(logits.begin(), logits.end());
  if (row.temperature == 0) return processed;
  const std::vector<std::int32_t> ranking = rank_tokens(logits);
  const std::size_t kept = kept_weights(logits, ranking, row, 0).size();
  for (std::size_t i = 0; i < ranking.size(); ++i) {
    processed[ranking[i]] = i < kept ? logits[ranking[i]] / row.temperature : -INFINITY;
  }
  return processed;
}

std::vector<Expected> expected_logits(std::span<const float> logits) {
  // A penalty may cancel most of a logit, but not of its rounding.
  constexpr double kLargestPenalty = 8;
  std::vector<Expected> expected;
  for (const float logit : logits) {
    expected.push_back(
        {logit, 4 * rounding_error(DType::kFloat32, std::abs(logit) + kLargestPenalty)});
  }
  return expected;
}

std::vector<Expected> expected_logprobs(std::span<const float> logits) {
  const double largest = std::ranges::max(logits);
  double mass = 0;
  for (const float logit : logits) mass += std::exp(logit - largest);
  const double log_sum = largest + std::log(mass);
  std::vector<Expected> expected;
  for (const float logit : logits) {
    const double size = std::abs(logit) + std::abs(largest) + std::log(mass);
    expected.push_back({logit - log_sum, summation_error(logits.size(), 1) +
                                             4 * rounding_error(DType::kFloat32, size)});
  }
  return expected;
}

}  // namespace sailfin::harness
