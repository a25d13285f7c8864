#pragma once

#include <compare>
#include <cstdint>
#include <string>

#include "ops/weights.h"

namespace sailfin::bench {

struct WeightKind {
  std::string format;
  int rows = 0;
  int columns = 0;
  ActivationFn activation = ActivationFn::kNone;

  auto operator<=>(const WeightKind&) const = default;
  /// In a checkpoint, scales included.
  double bytes() const;
};

/// For a bfloat16 model. Products with it keep the input's variance.
WeightSource random_weight(const WeightKind& kind, std::uint64_t seed);

}  // namespace sailfin::bench
