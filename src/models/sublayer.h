#pragma once

#include <optional>
#include <vector>

#include "models/builder.h"
#include "models/micro_batch.h"

namespace sailfin {

/// A norm, and the buffer that it reads or writes.
struct NormedBuffer {
  RmsNorm norm;
  RowBuffer buffer;
};

/// How a sublayer wants the output of its norm.
struct SublayerInput {
  /// Plain, unless a single GEMM reads it.
  ActivationFormat format;
  /// In its DP rank's rows of GatheredTokens::hidden.
  bool is_gathered = false;
  /// Other norms of the residual, as in SandwichNormArgs. Only a Sandwich before it writes them.
  std::vector<NormedBuffer> extras;
};

/// What comes between a sublayer's output and the residual, as in SandwichNormArgs.
struct Sandwich {
  RmsNorm term_norm;
  const float* residual_scale = nullptr;
  RmsNorm branch_norm;
  /// The sublayer writes this rank's part of it, beside MicroBatch::output.
  std::optional<NormedBuffer> side;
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

  /// After a Sandwich it need have no scale, and the stages then read the residual itself.
  const RmsNorm norm;
  /// Whatever builds the sublayer may set it.
  std::optional<Sandwich> sandwich;
};

}  // namespace sailfin
