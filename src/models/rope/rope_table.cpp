#include "models/rope/rope_table.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <variant>

#include "core/parallel.h"

namespace sailfin {
namespace {

constexpr double kTurn = 2 * std::numbers::pi;
constexpr std::int64_t kBandPositions = 8192;

/// One of a head's width / 2 rotations, before scaling.
struct Rotation {
  std::int32_t index = 0;
  std::int32_t width = 0;
  double base = 0;
  /// Radians for each position.
  double frequency = 0;
};

/// From the frequency itself at `share` 0 to the frequency over `factor` at 1.
double slowed(double frequency, double factor, double share) {
  return std::lerp(frequency, frequency / factor, std::clamp(share, 0.0, 1.0));
}

double scale(const PlainRope& /*rope*/, const Rotation& rotation) { return rotation.frequency; }

double scale(const LinearRope& rope, const Rotation& rotation) {
  return rotation.frequency / rope.factor;
}

double scale(const ProportionalRope& rope, const Rotation& rotation) {
  const bool turns = rotation.index < static_cast<int>(rope.share * rotation.width / 2);
  return turns ? rotation.frequency / rope.factor : 0;
}

/// Slows the rotations that make few turns within the original context.
double scale(const Llama3Rope& rope, const Rotation& rotation) {
  const double turns = rope.original_length * rotation.frequency / kTurn;
  if (turns >= rope.high_frequency_factor) return rotation.frequency;
  const double band = rope.high_frequency_factor - rope.low_frequency_factor;
  return slowed(rotation.frequency, rope.factor,
                band == 0 ? 1 : (rope.high_frequency_factor - turns) / band);
}

/// The same idea, with a ramp that is linear in the index.
double scale(const YarnRope& rope, const Rotation& rotation) {
  const auto index_making = [&](double turns) {
    return rotation.width * std::log(rope.original_length / (turns * kTurn)) /
           (2 * std::log(rotation.base));
  };
  double low = index_making(rope.beta_fast);
  double high = index_making(rope.beta_slow);
  if (rope.truncate) {
    low = std::floor(low);
    high = std::ceil(high);
  }
  low = std::max(low, 0.0);
  high = std::min(high, rotation.width - 1.0);
  const double band = high == low ? 0.001 : high - low;
  return slowed(rotation.frequency, rope.factor, (rotation.index - low) / band);
}

}  // namespace

// Frequencies and angles are rounded to float32, as they were when the models were trained.
std::vector<float> rope_table(const RopeConfig& rope, std::int32_t width, std::int32_t length) {
  const std::int32_t half = width / 2;
  std::vector<float> frequencies(half);
  for (std::int32_t i = 0; i < half; ++i) {
    const float exponent = static_cast<float>(i) / static_cast<float>(half);
    const Rotation rotation = {i, width, rope.base,
                               1 / std::pow(static_cast<float>(rope.base), exponent)};
    frequencies[i] =
        std::visit([&](const auto& how) { return scale(how, rotation); }, rope.scaling);
  }

  const auto* yarn = std::get_if<YarnRope>(&rope.scaling);
  const float gain = yarn == nullptr ? 1 : yarn->attention_factor;
  std::vector<float> table(static_cast<std::size_t>(length) * width);
  const auto fill = [&](std::int64_t first, std::int64_t end) {
    for (std::int64_t position = first; position < end; ++position) {
      float* const row = table.data() + position * width;
      for (std::int32_t i = 0; i < half; ++i) {
        const float angle = static_cast<float>(position + rope.lead) * frequencies[i];
        row[i] = std::cos(angle) * gain;
        row[half + i] = std::sin(angle) * gain;
      }
    }
  };
  for_ranges_in_parallel(length, kBandPositions, fill);
  return table;
}

}  // namespace sailfin
