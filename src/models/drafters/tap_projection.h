#pragma once

#include <cstdint>
#include <vector>

#include "models/sublayer.h"

namespace sailfin {

/// features = fc([taps of the target])
struct TapProjectionSpec {
  std::int32_t taps = 0;
  std::int32_t tap_width = 0;
  NormSpec norm;
  bool norms_each_tap = false;
  bool norms_all_taps = false;
};

class TapProjection {
 public:
  TapProjection(Builder& builder, const TapProjectionSpec& spec);

  /// From ForwardArgs::taps to MicroBatch::features.
  void run(MicroBatch& batch) const;

 private:
  const Weight* fc_;
  /// One for each tap, which may have no scale.
  std::vector<RmsNorm> tap_norms_;
  RmsNorm input_norm_;
  RowBuffer joined_;
  RowBuffer normed_;
  RowBuffer features_;
};

}  // namespace sailfin
