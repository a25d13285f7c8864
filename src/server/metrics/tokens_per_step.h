#pragma once

#include <optional>

#include "sailfin/engine.h"

namespace sailfin {

inline bool speculates(const EngineInfo& info) { return info.speculative_method != "none"; }

/// What a decode step gave a sequence on average since `before`. Nothing if there was none.
inline std::optional<double> tokens_per_step(const EngineStats& now,
                                             const EngineStats& before = {}) {
  const auto steps = static_cast<double>(now.decode_steps - before.decode_steps);
  if (steps <= 0) return std::nullopt;
  return 1 + static_cast<double>(now.accepted_tokens - before.accepted_tokens) / steps;
}

}  // namespace sailfin
