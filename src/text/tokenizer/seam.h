#pragma once

#include <cstdint>
#include <functional>
#include <span>

namespace sailfin::tokenizing {

/// A place between two characters. A long text may be cut there if, whatever stands around them,
/// the ids of the text before it are those of that text alone, and the ids after it depend on
/// nothing before `left`. Each step of a tokenizer says whether it keeps that true.
struct Seam {
  char32_t left = 0;
  char32_t right = 0;
};

enum class SeamFate : std::uint8_t {
  /// What the step does on one side may depend on the other.
  kLost,
  /// It does not, and the two sides go on to the next step as one text.
  kPassed,
  /// A word ends there, so that no later step sees both sides.
  kParted,
};

/// Updates a seam that passes to the characters that the step leaves on its sides.
using SeamRule = std::function<SeamFate(Seam&)>;

/// For a step that changes only the start of a text.
inline SeamFate pass_seam(Seam& /*seam*/) { return SeamFate::kPassed; }
/// For a step that proves nothing.
inline SeamFate lose_seam(Seam& /*seam*/) { return SeamFate::kLost; }

template <typename Step>
SeamFate follow_seam(std::span<const Step> steps, Seam& seam) {
  for (const Step& step : steps) {
    if (const SeamFate fate = step.seam_rule(seam); fate != SeamFate::kPassed) return fate;
  }
  return SeamFate::kPassed;
}

}  // namespace sailfin::tokenizing
