#pragma once

#include <cmath>
#include <cstdint>

#include "core/math.h"

namespace sailfin {

/// What SampleRow::top_logprobs reports, as vLLM's --logprobs-mode.
struct LogprobsMode {
  /// Of the logits that are drawn from, and not the model's: after steps 1 to 4 of SampleRow, and
  /// so divided by a temperature other than 0, with minus infinity for the tokens that are out.
  bool is_processed = false;
  /// The logits themselves, in place of their log-softmax.
  bool gives_logits = false;

  /// What a processed logit is measured from. A log-softmax is more exact from the largest.
  SAILFIN_HOST_DEVICE float origin(float largest) const { return gives_logits ? 0 : largest; }
};

/// Added to one token's logit. Minus infinity bans the token.
struct LogitBias {
  std::int32_t token = 0;
  float bias = 0;
  /// The token is banned at all positions before this one.
  std::int32_t banned_until = 0;

  SAILFIN_HOST_DEVICE float at(std::int32_t position) const {
    return position < banned_until ? -INFINITY : bias;
  }
};

/// How to turn one row of logits into the token at the next position. In this order:
///
///  1. Add the biases, and ban the tokens that the mask leaves out.
///  2. Penalize: a token of the prompt or the output has its logit divided by repetition_penalty
///     if positive, else multiplied; then one that was generated c > 0 times loses
///     frequency_penalty * c + presence_penalty. The row's drafts count as generated.
///  3. At temperature 0, take the largest logit, and the lowest id among equals. Otherwise, with
///     p = softmax(logit / temperature):
///  4. Keep the tokens with p >= min_p * max(p); of those, the top_k likeliest; of those, the
///     fewest likeliest whose share of the kept mass reaches top_p. A token that ties with the
///     last one kept stays too.
///  5. Take the kept token with the largest (logit - max) / temperature + gumbel_noise().
struct SampleRow {
  /// The sequence slot whose token counts this row reads.
  std::int32_t slot = 0;
  /// Among the step's rows.
  std::int32_t row = 0;
  /// How many of the rows up to that one hold drafts, which the counts do not have.
  std::int32_t drafts = 0;
  /// If not negative, nothing is drawn: this token is only scored.
  std::int32_t scored_token = -1;
  /// How many alternatives to report; negative if no log-probability is wanted at all.
  std::int32_t top_logprobs = -1;
  /// Where they go in SampleArgs::alternatives.
  std::int32_t first_alternative = 0;
  /// Zero keeps all.
  std::int32_t top_k = 0;
  float temperature = 0;
  float top_p = 1;
  float min_p = 0;
  float repetition_penalty = 1;
  float presence_penalty = 0;
  float frequency_penalty = 0;
  /// A range of SampleArgs::biases, in which no token appears twice.
  std::int32_t first_bias = 0;
  std::int32_t bias_count = 0;
  /// Its row of SampleArgs::masks, unless it is negative.
  std::int32_t mask = -1;
  /// For draw_key().
  std::uint64_t seed = 0;

  SAILFIN_HOST_DEVICE bool has_penalties() const {
    return repetition_penalty != 1 || presence_penalty != 0 || frequency_penalty != 0;
  }
};

/// The token of a row that holds NaN or +infinity, or in which every logit is -infinity.
inline constexpr std::int32_t kNoToken = -1;

struct ScoredToken {
  std::int32_t token = 0;
  /// As the LogprobsMode has it.
  float logprob = 0;
};

/// Among equals, the lower id is.
inline bool is_likelier(const ScoredToken& one, const ScoredToken& other) {
  return one.logprob != other.logprob ? one.logprob > other.logprob : one.token < other.token;
}

struct SampleResult {
  ScoredToken chosen;
  // In the first row of a SampledRun.
  std::int32_t accepted_drafts = 0;
  /// The length of the passage that Ops::look_up found, if it ran.
  std::int32_t matched_tokens = 0;
};

/// In a token's count: it is in the prompt. The rest says how often it was generated.
inline constexpr std::uint32_t kInPrompt = 0x8000'0000;

SAILFIN_HOST_DEVICE inline float penalize(float logit, std::uint32_t count, const SampleRow& row) {
  if (count == 0) return logit;
  logit = logit > 0 ? logit / row.repetition_penalty : logit * row.repetition_penalty;
  const std::uint32_t generated = count & ~kInPrompt;
  if (generated == 0) return logit;
  return logit - row.frequency_penalty * static_cast<float>(generated) - row.presence_penalty;
}

/// The output function of the SplitMix64 generator, at place `index` of the stream `seed`.
SAILFIN_HOST_DEVICE constexpr std::uint64_t random_bits(std::uint64_t seed, std::uint64_t index) {
  std::uint64_t bits = seed + (index + 1) * 0x9E37'79B9'7F4A'7C15;
  bits = (bits ^ (bits >> 30)) * 0xBF58'476D'1CE4'E5B9;
  bits = (bits ^ (bits >> 27)) * 0x94D0'49BB'1331'11EB;
  return bits ^ (bits >> 31);
}

/// Draws depend on the seed and the position alone, never on the batch or the back end.
SAILFIN_HOST_DEVICE constexpr std::uint64_t draw_key(std::uint64_t seed, std::int32_t position) {
  return random_bits(seed, position);
}

/// Lies strictly between 0 and 1.
SAILFIN_HOST_DEVICE inline float gumbel_uniform(std::uint64_t key, std::int32_t token) {
  const auto bits = static_cast<std::uint32_t>(random_bits(key, token) >> 32);
  return fminf((static_cast<float>(bits) + 0.5F) * 0x1p-32F, 1 - 0x1p-24F);
}

/// Lies between -2.9 and kMaxGumbelNoise.
SAILFIN_HOST_DEVICE inline float gumbel_noise(std::uint64_t key, std::int32_t token) {
  // Large noise comes from a small uniform, where floats are dense: rare tokens keep their odds.
  return -logf(-log1pf(-gumbel_uniform(key, token)));
}

inline constexpr float kMaxGumbelNoise = 23;
/// A token this far below the best, after temperature, cannot win a draw.
inline constexpr float kHopelessGap = kMaxGumbelNoise + 3;

}  // namespace sailfin
