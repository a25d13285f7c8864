#pragma once

#include "backends/cuda/weights/packed_weight.h"

namespace sailfin::cuda {

Operands choose_operands(const Gpu& gpu, std::span<const WeightSource> sources,
                         bool may_use_cublas);
/// Fills in all that the operands of `weight` need but the bias.
void pack_quantized(CudaStream& stream, Uploader& uploader, std::span<const WeightSource> sources,
                    PackedWeight& weight);

/// A QuantizedWeight on the device.
struct RawWeight {
  Coding coding;
  /// Null for random ones.
  const std::uint8_t* codes;
  /// Null for block scales, which are in place.
  const float* scales;
  /// Or null.
  const std::uint8_t* zero_points;
  std::uint64_t seed;
  int rows;
  int columns;
  int group_size;
  int groups;
  bool is_gated;
  /// Its place in the stack.
  std::int64_t expert;
};

// Both write the values and the scales of rows, for which `weight` has room.
void launch_repack_mixed(cudaStream_t stream, const RawWeight& raw, const PackedWeight& weight);
void launch_repack_fp8(cudaStream_t stream, const RawWeight& raw, const PackedWeight& weight);

}  // namespace sailfin::cuda
