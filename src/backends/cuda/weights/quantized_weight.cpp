#include "backends/cuda/weights/quantized_weight.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>
#include <span>

namespace sailfin::cuda {
namespace {

/// Whether the rows of each half strip share their scales, and the quotient of any two is safe.
bool has_block_scales(const WeightSource& source) {
  const QuantizedWeight& weight = *source.quantized;
  if (weight.group_size != kChunkColumns) return false;
  const std::int64_t groups = weight.groups(source.columns);
  for (std::int64_t row = 0; row < source.rows(); ++row) {
    const std::span scales(&weight.scales[row * groups], groups);
    const auto is_moderate = [](float scale) { return std::abs(std::logb(scale)) <= 44; };
    if (row % kGateRun == 0 ? !std::ranges::all_of(scales, is_moderate)
                            : !std::equal(scales.begin(), scales.end(), scales.data() - groups)) {
      return false;
    }
  }
  return true;
}

Operands choose_operands(const Gpu& gpu, const WeightSource& source) {
  const QuantizedWeight& weight = *source.quantized;
  if (!gpu.is_hopper || weight.input_scheme == InputScheme::kNone || source.columns % 16 != 0 ||
      !weight.permutation.empty()) {
    return Operands::kMixed;
  }
  // Powers of two move into the exponents of the codes.
  if (weight.groups(source.columns) == 1 || weight.scale_type == ScaleType::kPowerOfTwo) {
    return Operands::kFp8;
  }
  return has_block_scales(source) ? Operands::kFp8Blocks : Operands::kMixed;
}

MixedLayout layout_of(const WeightSource& source) {
  const QuantizedWeight& weight = *source.quantized;
  const unsigned run = weight.groups(source.columns) == 1
                           ? kChunkColumns
                           : std::gcd(weight.group_size, kChunkColumns);
  MixedLayout layout = {.coding = weight.coding,
                        .has_zero_points = !weight.zero_points.empty(),
                        .run_shift = std::countr_zero(run / kStepColumns),
                        .strips = static_cast<int>(ceil_div(source.rows(), kStripRows)),
                        .chunks = static_cast<int>(ceil_div(source.columns, kChunkColumns))};
  for (int step = 0; step < kChunkSteps; ++step) {
    layout.step_offsets[step] = layout.run_offset(step >> layout.run_shift);
  }
  return layout;
}

std::vector<float> block_scales_of(const RawWeight& raw, const std::vector<float>& scales) {
  const std::int64_t halves = round_up(raw.rows, kStripRows) / kGateRun;
  std::vector<float> result(halves * raw.groups, 1);
  for (std::int64_t half = 0; half * kGateRun < raw.rows; ++half) {
    const std::int64_t row = source_row(half * kGateRun, raw.rows, raw.is_gated);
    for (int group = 0; group < raw.groups; ++group) {
      result[(half / 2 * raw.groups + group) * 2 + half % 2] = scales[row * raw.groups + group];
    }
  }
  return result;
}

/// Collects copies of host memory, to send them together.
class Shipment {
 public:
  /// Returns null if there is nothing to copy.
  template <typename T>
  Buffer add(const T* values, std::size_t count) {
    if (values == nullptr || count == 0) return nullptr;
    const std::int64_t bytes = count * sizeof(T);
    Buffer buffer = allocate_device(bytes);
    uploads.push_back({values, DType::kFloat8, bytes, buffer.get(), DType::kFloat8});
    return buffer;
  }
  template <typename T>
  Buffer add(const std::vector<T>& values) {
    return add(values.data(), values.size());
  }

  std::vector<Upload> uploads;
};

}  // namespace

void pack_quantized(const Gpu& gpu, CudaStream& stream, Uploader& uploader,
                    const WeightSource& source, PackedWeight& weight) {
  const QuantizedWeight& quantized = *source.quantized;
  weight.operands = choose_operands(gpu, source);
  const bool is_mixed = weight.operands == Operands::kMixed;
  if (is_mixed) weight.layout = layout_of(source);
  if (quantized.input_scheme == InputScheme::kFp8Static) weight.input_scale = quantized.input_scale;
  weight.values = allocate_device(is_mixed ? weight.layout.bytes() : weight.matrix().bytes());

  Shipment shipment;
  const Buffer codes =
      shipment.add(quantized.codes.get(), weight.rows * quantized.row_bytes(weight.columns));
  const Buffer scales = shipment.add(quantized.scales);
  const Buffer zero_points = shipment.add(quantized.zero_points);
  weight.permutation = shipment.add(quantized.permutation);
  const RawWeight raw = {.coding = quantized.coding,
                         .codes = view_of<std::uint8_t>(codes),
                         .scales = view_of<float>(scales),
                         .zero_points = view_of<std::uint8_t>(zero_points),
                         .seed = source.random_seed,
                         .rows = static_cast<int>(weight.rows),
                         .columns = static_cast<int>(weight.columns),
                         .group_size = static_cast<int>(quantized.group_size),
                         .groups = static_cast<int>(quantized.groups(weight.columns)),
                         .is_gated = weight.is_gated()};
  std::vector<float> block_scales;
  if (weight.operands == Operands::kFp8Blocks) {
    block_scales = block_scales_of(raw, quantized.scales);
    weight.scales = shipment.add(block_scales);
  } else {
    weight.scales = allocate_device(round_up(weight.rows, kStripRows) * sizeof(float));
  }
  uploader.upload(shipment.uploads, stream);
  (is_mixed ? launch_repack_mixed : launch_repack_fp8)(stream.handle(), raw, weight);
  // The raw copy goes away, and products read weights before they wait for the kernel before them.
  stream.synchronize();
}

}  // namespace sailfin::cuda
