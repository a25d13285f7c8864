#pragma once

#include "backends/cuda/weights/packed_weight.h"

namespace sailfin::cuda {

/// Chooses the operands of `weight`, and fills in all that they need but the bias.
Operands choose_operands(const Gpu& gpu, std::span<const WeightSource> sources,
                         bool may_use_cublas);
void pack_quantized(CudaStream& stream, Uploader& uploader, std::span<const WeightSource> sources,
                    PackedWeight& weight);

/// A QuantizedWeight on the device.
struct RawWeight {
  Coding coding;
  /// Null for random ones.
  const std::uint8_t* codes;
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
