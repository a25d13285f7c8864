#pragma once

#include <cuda_runtime_api.h>

#include <memory>

#include "backends/cuda/gemm/product.h"
#include "backends/cuda/queue.h"
#include "backends/cuda/weights/packed_weight.h"
#include "core/matrix.h"

namespace sailfin::cuda {

/// Sums of FP8 codes that lack their scales are stored in these units, so that float16 holds them.
inline constexpr float kUnscaledUnit = 0x1p18F;

/// What cuBLASLt itself does to the sums.
struct CublasEpilogue {
  /// In the output's type, or null.
  const void* bias = nullptr;
  /// In the tanh form. It needs a bias.
  bool has_gelu = false;
  /// Those of FP8 rows, which it can apply only on Hopper.
  bool has_scales = true;
};

/// Products by cuBLASLt, for one stream at a time.
class Cublas {
 public:
  /// It has no PTX for the driver to compile.
  static bool can_start();

  Cublas();
  ~Cublas();

  /// Leaves out the product's bias and the activation, and so takes a place for the sums.
  void multiply(cudaStream_t stream, const Product& product, const Matrix& output,
                const CublasEpilogue& epilogue = {});

 private:
  struct State;
  std::unique_ptr<State> state_;
};

/// From the sums to the output, with the `scales` that they still lack. Without a gate it works in
/// place.
void launch_epilogue_pass(const Queue& queue, const Product& product, const Matrix& sums,
                          bool scales);

}  // namespace sailfin::cuda
