// From the canonical form of a quantized weight to the layouts that the products read.

#include <cuda_fp8.h>

#include "backends/cuda/gemm/unpack.cuh"
#include "backends/cuda/queue.h"
#include "backends/cuda/weights/quantized_weight.h"
#include "ops/quantization.h"
#include "ops/sampling.h"

namespace sailfin::cuda {
namespace {

constexpr int kWarps = 8;
constexpr int kThreads = kWarps * kWarpSize;

struct RepackParams {
  RawWeight raw;
  MixedLayout layout;
  std::byte* values;
  /// Null if the scales stay as they are.
  float* row_scales;
};

__device__ int lane() { return threadIdx.x % kWarpSize; }
__device__ int warp_in_grid() { return blockIdx.x * kWarps + threadIdx.x / kWarpSize; }

/// One packed row of the source. All that lies outside the weight is zero.
class RawRow {
 public:
  __device__ RawRow(const RawWeight& raw, int row)
      : raw_(raw),
        row_(source_row(row, raw.rows, raw.is_gated)),
        columns_(row < raw.rows ? raw.columns : 0) {}

  __device__ unsigned code(int column) const {
    if (column >= columns_) return 0;
    const int bits = bits_of(raw_.coding);
    const std::int64_t index = row_ * raw_.columns + column;
    if (raw_.codes != nullptr) return raw_.codes[index * bits / 8] >> index * bits % 8 & mask();
    const unsigned code = random_bits(raw_.seed, index) & mask();
    return raw_.coding == Coding::kE4M3 && (code & 0x7F) == 0x7F ? code - 1 : code;
  }
  __device__ float scale(int column) const {
    return column < columns_ ? raw_.scales[group(column)] : 0;
  }
  __device__ int zero_point(int column) const {
    if (raw_.zero_points == nullptr) return default_zero_point(raw_.coding);
    return column < columns_ ? raw_.zero_points[group(column)] : 0;
  }
  __device__ float fp8_value(int column) const {
    return __half2float(__nv_cvt_fp8_to_halfraw(code(column), __NV_E4M3)) * scale(column);
  }

 private:
  __device__ unsigned mask() const { return (1U << bits_of(raw_.coding)) - 1; }
  __device__ std::int64_t group(int column) const {
    return row_ * raw_.groups + column / raw_.group_size;
  }

  const RawWeight& raw_;
  std::int64_t row_;
  int columns_;
};

/// The least power of two that is no smaller than `value`, or 1 for zero.
__device__ float power_above(float value) {
  int exponent = 0;
  const float fraction = frexpf(value, &exponent);
  return fraction == 0.5F ? value : ldexpf(1, min(exponent, 127));
}

/// A row's only scale stays in float32. Several are brought near 1, where 16 bits hold them best.
template <typename T>
__global__ void find_row_scales(const RepackParams params) {
  const RawWeight& raw = params.raw;
  if (warp_in_grid() >= params.layout.strips * kStripRows) return;
  const RawRow row(raw, warp_in_grid());
  float largest = 0;
  for (int group = lane(); group < raw.groups; group += kWarpSize) {
    largest = fmaxf(largest, fabsf(row.scale(group * raw.group_size)));
  }
  largest = max_lanes(largest);
  if (lane() > 0) return;
  params.row_scales[warp_in_grid()] =
      (raw.groups == 1 ? row.scale(0) : power_above(largest)) * sums_factor<T>(raw.coding);
}

/// A warp writes a record.
template <typename T>
__global__ void repack_mixed(const RepackParams params) {
  const MixedLayout& layout = params.layout;
  const int chunk = warp_in_grid() / layout.strips;
  const int strip = warp_in_grid() % layout.strips;
  if (chunk >= layout.chunks) return;
  const int low_row = strip * kStripRows + lane() / 4;
  const RawRow low(params.raw, low_row);
  const RawRow high(params.raw, low_row + 8);
  auto* words =
      reinterpret_cast<std::uint32_t*>(params.values + layout.record_offset(chunk, strip));

  const int bits = bits_of(layout.coding);
  const int fields = 16 / bits;
  for (int index = 0; index < 4 * kChunkSteps / fields; ++index) {
    std::uint32_t word = 0;
    for (int field = 0; field < fields; ++field) {
      const int pair = index * fields + field;
      const RawRow& row = pair % 2 == 0 ? low : high;
      const int column = chunk * kChunkColumns + pair / 2 * 8 + lane() % 4 * 2;
      word |= place_pair<T>(layout.coding, row.code(column) | row.code(column + 1) << 16, field);
    }
    words[(index / 4 * kWarpSize + lane()) * 4 + index % 4] = word;
  }

  for (int run = lane() % 4; run < layout.runs(); run += 4) {
    const int column = chunk * kChunkColumns + (run * kStepColumns << layout.run_shift);
    const auto scale = [&](const RawRow& row, int index, int shift) {
      const float whole = params.row_scales[index] / sums_factor<T>(layout.coding);
      const float factor = ldexpf(stored_scale_factor<T>(layout.coding), -shift);
      return whole == 0 ? 0 : row.scale(column) / whole * factor;
    };
    std::uint32_t* own = &words[layout.run_offset(run) / sizeof(std::uint32_t)] + lane() / 4;
    own[0] =
        pack<T>(scale(low, low_row, 0), scale(high, low_row + 8, high_row_shift(layout.coding)));
    if (!layout.has_zero_points) continue;
    own[kScalesBytes / sizeof(std::uint32_t)] =
        stored_zero_points(layout.coding, low.zero_point(column), high.zero_point(column));
  }
}

/// A warp writes a row. Scales that are powers of two give way to one for the row, which changes
/// only values below 2^-14 of its largest.
__global__ void repack_fp8(const RepackParams params) {
  constexpr float kLargest = 448;
  const RawWeight& raw = params.raw;
  const std::int64_t index = warp_in_grid();
  if (index >= round_up(raw.rows, kStripRows)) return;
  const RawRow row(raw, index);
  const bool merges_scales = params.row_scales != nullptr && raw.groups > 1;
  float scale = params.row_scales == nullptr ? 1 : row.scale(0);
  if (merges_scales) {
    float largest = 0;
    for (int column = lane(); column < raw.columns; column += kWarpSize) {
      largest = fmaxf(largest, fabsf(row.fp8_value(column)));
    }
    scale = power_above(max_lanes(largest) / kLargest);
  }
  if (params.row_scales != nullptr && lane() == 0) params.row_scales[index] = scale;
  if (index >= raw.rows) return;
  auto* codes = reinterpret_cast<std::uint8_t*>(params.values) + index * raw.columns;
  if (!merges_scales && raw.codes != nullptr) {
    const auto* source = reinterpret_cast<const uint4*>(
        raw.codes + source_row(index, raw.rows, raw.is_gated) * raw.columns);
    for (int vector = lane(); vector < raw.columns / sizeof(uint4); vector += kWarpSize) {
      reinterpret_cast<uint4*>(codes)[vector] = source[vector];
    }
    return;
  }
  for (int column = lane(); column < raw.columns; column += kWarpSize) {
    codes[column] = merges_scales ? __nv_cvt_float_to_fp8(row.fp8_value(column) / scale,
                                                          __NV_SATFINITE, __NV_E4M3)
                                  : row.code(column);
  }
}

Grid grid_of(std::int64_t warps) {
  return {static_cast<unsigned>(ceil_div(warps, kWarps)), kThreads};
}

RepackParams params_of(const RawWeight& raw, const PackedWeight& weight) {
  float* scales = view_of<float>(weight.scales) + raw.expert * weight.expert_scales();
  return {raw, weight.layout, weight.values.get() + raw.expert * weight.expert_bytes(),
          weight.operands == Operands::kFp8Blocks ? nullptr : scales};
}

}  // namespace

void launch_repack_mixed(cudaStream_t stream, const RawWeight& raw, const PackedWeight& weight) {
  const RepackParams params = params_of(raw, weight);
  const std::int64_t strips = weight.layout.strips;
  with_element(weight.type, [&]<typename T>() {
    launch({stream}, find_row_scales<T>, grid_of(strips * kStripRows), params);
    launch({stream}, repack_mixed<T>, grid_of(strips * weight.layout.chunks), params);
  });
}

void launch_repack_fp8(cudaStream_t stream, const RawWeight& raw, const PackedWeight& weight) {
  launch({stream}, repack_fp8, grid_of(round_up(raw.rows, kStripRows)), params_of(raw, weight));
}

}  // namespace sailfin::cuda
