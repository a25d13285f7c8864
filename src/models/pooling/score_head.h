#pragma once

#include <span>
#include <vector>

#include "models/builder.h"
#include "models/pooling/pooling_spec.h"

namespace sailfin {

/// From a text's pooled row to its score. The last product has one output, so the host makes it,
/// in float32.
class ScoreHead {
 public:
  ScoreHead(Builder& builder, TensorSource& tensors, const PoolingSpec& spec);

  /// The layer that the device applies first, or null.
  const Weight* dense() const { return dense_; }
  /// Takes the output of that layer, if there is one.
  float score(std::span<const float> row) const;

 private:
  const Weight* dense_ = nullptr;
  std::vector<float> weight_;
  float bias_ = 0;
};

}  // namespace sailfin
