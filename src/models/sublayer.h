#pragma once

#include "models/builder.h"
#include "models/micro_batch.h"

namespace sailfin {

/// How a sublayer wants the output of its norm.
struct SublayerInput {
  /// Plain, unless a single GEMM reads it.
  ActivationFormat format;
  /// In its DP rank's rows of GatheredTokens::hidden.
  bool is_gathered = false;
};

/// One rank's share of a term of the residual stream: x += f(norm(x)).
///
/// Its constructor asks a Builder for all that it needs. That also runs to size and to check a
/// model, when the weights are null. Only a loaded sublayer has its methods called.
class Sublayer {
 public:
  explicit Sublayer(const RmsNorm& norm) : norm(norm) {}
  virtual ~Sublayer() = default;
  Sublayer(const Sublayer&) = delete;
  Sublayer& operator=(const Sublayer&) = delete;

  virtual SublayerInput input() const = 0;
  /// The stages read MicroBatch::input, and set MicroBatch::output to this rank's part of f. The
  /// decoder sums those over the TP group, in the op that applies the next norm.
  virtual void add_stages(Stages& stages) const = 0;

  const RmsNorm norm;
};

}  // namespace sailfin
