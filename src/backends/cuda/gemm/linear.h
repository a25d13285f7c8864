#pragma once

#include <map>
#include <optional>
#include <span>
#include <tuple>

#include "backends/cuda/gemm/cublas.h"
#include "backends/cuda/gemm/hopper_gemm.h"
#include "backends/cuda/runtime.h"
#include "ops/linear.h"
#include "ops/linear_gelu.h"

namespace sailfin::cuda {

/// The products of one stream: it picks a kernel, and gives it the input in the form that it takes.
class Linear {
 public:
  explicit Linear(const Gpu& gpu);

  /// Throws Error unless `scratch` holds the padded input, and the product before a gate, in 16
  /// bits. An output as wide as a gated weight gets that product, in the packed order.
  ///
  /// Returns whether the next kernel starts only once the input is written, and so may read it
  /// before its own wait. `leaves_room` lets that kernel start at once, with a block without
  /// shared memory on each SM.
  bool run(const Queue& queue, const LinearArgs& args, std::span<std::byte> scratch,
           bool leaves_room = false);
  void run(const Queue& queue, const LinearGeluArgs& args, std::span<std::byte> scratch);
  void run_grouped(const Queue& queue, const Product& product, const GroupedShape& grouped);

 private:
  /// Returns false if the product is left to another kernel.
  bool run_on_hopper(const Queue& queue, const Product& product, GemmShape shape,
                     bool leaves_room = false);
  void run_on_cublas(const Queue& queue, const Product& product, const Matrix& output,
                     std::span<std::byte> scratch);

  std::optional<Cublas> cublas_;
  Buffer mail_;
  Buffer meetings_;
  /// By shape, number of multiprocessors and `leaves_room`. A search takes longer than a small
  /// product.
  std::map<std::tuple<GemmShape, int, bool>, std::optional<GemmPlan>> plans_;
};

}  // namespace sailfin::cuda
