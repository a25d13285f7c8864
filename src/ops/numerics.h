#pragma once

namespace sailfin {

/// What a GPU's kernels may trade for speed. A CPU is always deterministic.
struct Numerics {
  /// The bits of a row's results depend on no other row of its step, nor on whether it is prefilled
  /// or decoded.
  bool is_deterministic = false;
  /// A split-K GEMM may add its rounded parts straight into the output, in any order.
  bool allows_atomic_add = false;
};

}  // namespace sailfin
