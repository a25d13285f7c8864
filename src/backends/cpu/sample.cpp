// Sampling, as SampleRow describes it. The filters only ever remove the least likely tokens, so
// together they come to one lowest logit, which a radix selection finds without sorting.

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstdint>
#include <limits>
#include <numbers>
#include <span>

#include "backends/cpu/operations.h"

namespace sailfin::cpu {
namespace {

using Logits = std::span<const float>;

constexpr float kInfinity = std::numeric_limits<float>::infinity();
constexpr std::uint32_t kSignBit = 0x8000'0000;

/// Rises with the logit. Adding zero makes the two zeros equal.
std::uint32_t rank_of(float logit) {
  const auto bits = std::bit_cast<std::int32_t>(logit + 0.0F);
  return bits ^ ((bits >> 31) | kSignBit);
}

float logit_of(std::uint32_t rank) {
  return std::bit_cast<float>((rank & kSignBit) != 0 ? rank ^ kSignBit : ~rank);
}

/// The highest logit such that the tokens at or above it weigh `target` or more together. It must
/// be at least `floor`.
template <typename Weigh>
float find_cutoff(Logits logits, float floor, double target, const Weigh& weigh) {
  constexpr int kDigitBits = 11;
  constexpr std::uint32_t kDigitMask = (1U << kDigitBits) - 1;
  std::uint64_t prefix = 0;
  for (int shift = 2 * kDigitBits; shift >= 0; shift -= kDigitBits) {
    std::array<double, kDigitMask + 1> weights = {};
    for (std::size_t token = 0; token < logits.size(); ++token) {
      if (logits[token] < floor) continue;
      const std::uint32_t digits = rank_of(logits[token]) >> shift;
      if (digits >> kDigitBits == prefix) weights[digits & kDigitMask] += weigh(token);
    }
    // Rounding may leave the target just out of reach. The last digit in use then takes it.
    const auto last = std::ranges::find_if(weights, [](double weight) { return weight > 0; });
    auto digit = weights.end() - 1;
    for (; digit > last && *digit < target; --digit) target -= *digit;
    prefix = prefix << kDigitBits | (digit - weights.begin());
  }
  return logit_of(prefix);
}

/// More than gumbel_noise(), without its logarithms: that is below -log(uniform).
float noise_ceiling(std::uint64_t key, std::int32_t token) {
  constexpr float kRoundingMargin = 0.01F;
  const int halvings = std::countl_zero(random_bits(key, token)) + 1;
  return static_cast<float>(halvings) * std::numbers::ln2_v<float> + kRoundingMargin;
}

std::int32_t first_token_with(Logits logits, float logit) {
  return std::ranges::find(logits, logit) - logits.begin();
}

/// Keeps `top` as a heap with the worst in front. Few tokens get past the comparison with that.
void find_likeliest(Logits logits, std::span<ScoredToken> top) {
  if (top.empty()) return;
  std::int32_t token = 0;
  for (; token < std::ssize(top); ++token) top[token] = {token, logits[token]};
  std::ranges::make_heap(top, is_likelier);
  for (; token < std::ssize(logits); ++token) {
    if (logits[token] <= top.front().logprob) continue;
    std::ranges::pop_heap(top, is_likelier);
    top.back() = {token, logits[token]};
    std::ranges::push_heap(top, is_likelier);
  }
}

/// The logit of the `count`-th likeliest token.
float kth_largest(Logits logits, int count) {
  constexpr int kMostInHeap = 128;
  if (count > kMostInHeap) {
    return find_cutoff(logits, -kInfinity, count, [](std::size_t /*token*/) { return 1.0; });
  }
  std::array<ScoredToken, kMostInHeap> top;
  find_likeliest(logits, std::span(top).first(count));
  return top.front().logprob;
}

class RowSampler {
 public:
  /// `scratch` has room for two rows of logits.
  RowSampler(const Kernels& kernels, const SampleArgs& args, std::int64_t index, float* scratch)
      : kernels_(kernels),
        args_(args),
        row_(args.rows[index]),
        position_(args.positions[row_.row] + 1),
        raw_(row_of(args.logits, index), args.logits.columns),
        adjusted_(scratch),
        weights_(scratch + raw_.size()) {}

  SampleResult run() const {
    const bool draws = row_.scored_token < 0;
    const bool reports_processed = row_.top_logprobs >= 0 && args_.logprobs_mode.is_processed;
    const Logits logits = draws || reports_processed ? adjust() : raw_;
    const float largest = kernels_.largest(logits);
    if (!std::isfinite(largest)) return {.chosen = {.token = kNoToken}};

    ScoredToken chosen = {.token = row_.scored_token};
    Logits reported = reports_processed ? logits : raw_;
    if (row_.temperature == 0) {
      if (draws) chosen.token = first_token_with(logits, largest);
    } else if (draws || reports_processed) {
      const float lowest = lowest_kept(logits, largest);
      if (draws) chosen.token = draw(logits, largest, lowest);
      if (reports_processed) reported = process(logits, largest, lowest);
    }
    if (row_.top_logprobs >= 0) add_logprobs(reported, chosen);
    return {.chosen = chosen};
  }

 private:
  Logits adjust() const {
    if (row_.bias_count == 0 && row_.mask < 0 && !row_.has_penalties()) return raw_;
    std::ranges::copy(raw_, adjusted_);
    for (int i = 0; i < row_.bias_count; ++i) {
      const LogitBias& entry = args_.biases[row_.first_bias + i];
      adjusted_[entry.token] += entry.at(position_);
    }
    if (row_.mask >= 0) apply_mask();
    if (row_.has_penalties()) apply_penalties();
    return {adjusted_, raw_.size()};
  }

  void apply_penalties() const {
    const std::uint32_t* counts = args_.token_counts + row_.slot * raw_.size();
    const std::span drafts(args_.tokens + row_.row + 1 - row_.drafts, row_.drafts);
    std::array<float, kMostDrafts> of_drafts = {};
    std::ranges::transform(drafts, of_drafts.begin(), [&](std::int32_t token) {
      return penalize(adjusted_[token], counts[token] + std::ranges::count(drafts, token), row_);
    });
    for (std::size_t token = 0; token < raw_.size(); ++token) {
      if (counts[token] != 0) adjusted_[token] = penalize(adjusted_[token], counts[token], row_);
    }
    for (std::size_t i = 0; i < drafts.size(); ++i) adjusted_[drafts[i]] = of_drafts.at(i);
  }

  void apply_mask() const {
    constexpr std::size_t kBits = 32;
    const std::uint32_t* words = args_.masks + row_.mask * ceil_div(raw_.size(), kBits);
    for (std::size_t token = 0; token < raw_.size(); ++token) {
      if ((words[token / kBits] >> token % kBits & 1) == 0) adjusted_[token] = -kInfinity;
    }
  }

  /// Applies top_k and top_p. What min_p removes is judged by weight, here and in the draw.
  float lowest_kept(Logits logits, float largest) const {
    float lowest = -kInfinity;
    if (row_.top_k > 0 && static_cast<std::size_t>(row_.top_k) < logits.size()) {
      lowest = kth_largest(logits, row_.top_k);
    }
    if (row_.top_p >= 1) return lowest;
    double mass = kernels_.exponentiate(logits, largest, row_.temperature, weights_);
    if (lowest > -kInfinity || row_.min_p > 0) {
      mass = 0;
      for (std::size_t token = 0; token < logits.size(); ++token) {
        if (logits[token] >= lowest && weights_[token] >= row_.min_p) mass += weights_[token];
      }
    }
    // Removed tokens rank below all that are kept, so their weights do not move the cutoff.
    const double target = std::max(row_.top_p * mass, std::numeric_limits<double>::min());
    // Lighter tokens together weigh less than half of what top_p drops, and they are nearly all.
    const double light = (mass - target) / (2.0 * static_cast<double>(logits.size()));
    const auto floor = static_cast<float>(largest + row_.temperature * std::log(light));
    return find_cutoff(logits, std::max(lowest, floor), target,
                       [this](std::size_t token) { return weights_[token]; });
  }

  std::int32_t draw(Logits logits, float largest, float lowest) const {
    const std::uint64_t key = draw_key(row_.seed, position_);
    const float lowest_gap = std::max(std::log(row_.min_p), -kHopelessGap);
    // The likeliest token is always kept, and its score rules out most others cheaply.
    std::int32_t winner = first_token_with(logits, largest);
    float best = gumbel_noise(key, winner);
    for (std::int32_t token = 0; token < std::ssize(logits); ++token) {
      if (logits[token] < lowest) continue;
      const float gap = (logits[token] - largest) / row_.temperature;
      if (gap < lowest_gap || gap + noise_ceiling(key, token) < best) continue;
      const float score = gap + gumbel_noise(key, token);
      if (score > best || (score == best && token < winner)) {
        best = score;
        winner = token;
      }
    }
    return winner;
  }

  /// `logits` may be the adjusted ones, which it overwrites.
  Logits process(Logits logits, float largest, float lowest) const {
    const float lowest_gap = std::log(row_.min_p);
    const float origin = args_.logprobs_mode.origin(largest);
    std::ranges::transform(logits, adjusted_, [&](float logit) {
      const bool is_out = logit < lowest || (logit - largest) / row_.temperature < lowest_gap;
      return is_out ? -kInfinity : (logit - origin) / row_.temperature;
    });
    return {adjusted_, logits.size()};
  }

  void add_logprobs(Logits logits, ScoredToken& chosen) const {
    const std::span top(args_.alternatives + row_.first_alternative, row_.top_logprobs);
    chosen.logprob = logits[chosen.token];
    find_likeliest(logits, top);
    if (args_.logprobs_mode.gives_logits) return;
    const float largest = kernels_.largest(logits);
    const double log_mass = std::log(kernels_.exponentiate(logits, largest, 1, weights_));
    const auto to_logprob = [&](double logit) { return logit - largest - log_mass; };
    chosen.logprob = to_logprob(chosen.logprob);
    for (ScoredToken& entry : top) entry.logprob = to_logprob(entry.logprob);
  }

  const Kernels& kernels_;
  const SampleArgs& args_;
  const SampleRow row_;
  /// That of the token to be drawn.
  std::int32_t position_;
  Logits raw_;
  float* adjusted_;
  float* weights_;
};

}  // namespace

void count_tokens(const CountTokensArgs& args) {
  std::fill_n(args.counts, args.vocab_size, 0);
  for (int i = 0; i < args.prompt_length; ++i) args.counts[args.tokens[i]] = kInPrompt;
  for (int i = args.prompt_length; i < args.length; ++i) ++args.counts[args.tokens[i]];
}

void sample(const Processor& processor, Scratch& scratch, const SampleArgs& args) {
  const std::int64_t thread_floats = round_up(2 * args.logits.columns, kMaxLanes);
  float* const memory = scratch.floats(thread_floats * processor.pool.threads());
  processor.pool.run(args.logits.rows, [&](std::int64_t row, int thread) {
    args.results[row] =
        RowSampler(processor.kernels, args, row, memory + thread * thread_floats).run();
    args.drawn[row] = args.results[row].chosen.token;
  });
}

}  // namespace sailfin::cpu
