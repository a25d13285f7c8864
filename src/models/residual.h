#pragma once

#include <array>

#include "models/sublayer.h"

namespace sailfin {

/// Makes the stages between two sublayers. They add MicroBatch::output of all TP ranks to the
/// residual, and give the next sublayer its input.
class Residual {
 public:
  /// Asks for what the stages after that sublayer will need.
  void plan_for(Builder& builder, const Sublayer& sublayer);

  /// `before` is null at the start of the model.
  void add_stages(Stages& stages, const Sublayer* before, const RmsNorm& norm,
                  const SublayerInput& input) const;

 private:
  void add_sandwich(Stages& stages, const Sandwich& sandwich, const RmsNorm& norm,
                    const SublayerInput& input) const;

  /// For the sums of a sandwich's two branches. Unset unless there are several TP ranks.
  std::array<std::optional<RowBuffer>, 2> sums_;
};

}  // namespace sailfin
