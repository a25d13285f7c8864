#include "backends/cuda/weights/quantized_weight.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <numeric>
#include <span>

namespace sailfin::cuda {
namespace {

/// Whether the rows of each half strip share their scales, and the quotient of any two is safe.
bool has_block_scales(const WeightSource& source) {
  const QuantizedWeight& weight = *source.quantized;
  if (weight.group_size != kChunkColumns) return false;
  const std::int64_t groups = weight.groups(source.columns);
  const auto is_moderate = [](float scale) {
    return std::abs(scale) >= 0x1p-44F && std::abs(scale) < 0x1p45F;
  };
  const std::int64_t rows = source.rows();
  for (std::int64_t row = 0; row < rows; row += kGateRun) {
    const float* scales = &weight.scales[row * groups];
    const std::size_t later = (std::min<std::int64_t>(kGateRun, rows - row) - 1) * groups;
    if (!std::all_of(scales, scales + groups, is_moderate) ||
        std::memcmp(scales, scales + groups, later * sizeof(float)) != 0) {
      return false;
    }
  }
  return true;
}

MixedLayout layout_of(std::span<const WeightSource> sources) {
  const WeightSource& source = sources.front();
  const auto has_zero_points = [](const WeightSource& any) {
    return !any.quantized->zero_points.empty();
  };
  const QuantizedWeight& weight = *source.quantized;
  const unsigned run = weight.groups(source.columns) == 1
                           ? kChunkColumns
                           : std::gcd(weight.group_size, kChunkColumns);
  MixedLayout layout = {.coding = weight.coding,
                        .has_zero_points = std::ranges::any_of(sources, has_zero_points),
                        .run_shift = std::countr_zero(run / kStepColumns),
                        .strips = static_cast<int>(ceil_div(source.rows(), kStripRows)),
                        .chunks = static_cast<int>(ceil_div(source.code_columns(), kChunkColumns))};
  for (int step = 0; step < kChunkSteps; ++step) {
    layout.step_offsets[step] = layout.run_offset(step >> layout.run_shift);
  }
  return layout;
}

std::vector<float> block_scales_of(std::span<const WeightSource> sources,
                                   const PackedWeight& weight) {
  const std::int64_t groups = ceil_div(weight.columns, kChunkColumns);
  std::vector<float> result(weight.experts * weight.expert_scales(), 1);
  for (std::int64_t expert = 0; expert < weight.experts; ++expert) {
    float* own = &result[expert * weight.expert_scales()];
    for (std::int64_t half = 0; half < ceil_div(weight.rows, kGateRun); ++half) {
      const std::int64_t row = source_row(half * kGateRun, weight.rows, weight.is_gated());
      for (std::int64_t group = 0; group < groups; ++group) {
        own[(half / 2 * groups + group) * 2 + half % 2] =
            sources[expert].quantized->scales[row * groups + group];
      }
    }
  }
  return result;
}

/// Empty if no source has one.
std::vector<std::int32_t> permutations_of(std::span<const WeightSource> sources) {
  const auto is_in_order = [](const WeightSource& source) {
    return source.quantized->permutation.empty();
  };
  std::vector<std::int32_t> result;
  if (std::ranges::all_of(sources, is_in_order)) return result;
  for (const WeightSource& source : sources) {
    for (std::int32_t column = 0; column < source.code_columns(); ++column) {
      result.push_back(is_in_order(source) ? column : source.quantized->permutation[column]);
    }
  }
  return result;
}

std::vector<float> input_scales_of(std::span<const WeightSource> sources) {
  std::vector<float> result;
  for (const WeightSource& source : sources) {
    if (source.quantized->input_scheme != InputScheme::kFp8Static) return {};
    result.push_back(source.quantized->input_scale);
  }
  return result;
}

/// Returns null if there is nothing to copy.
template <typename T>
Buffer copy_to_device(CudaStream& stream, const std::vector<T>& values) {
  if (values.empty()) return nullptr;
  Buffer buffer = allocate_device(values.size() * sizeof(T));
  stream.copy(buffer.get(), values.data(), values.size() * sizeof(T));
  return buffer;
}

/// Room on the device for one array of each source, until it is repacked.
template <typename T>
class Staging {
 public:
  Staging(std::int64_t count, std::int64_t sources) : count_(count), sources_(sources) {}

  /// Lists the copy of `values`, and returns where they will be. Null stays null.
  const T* add(const T* values, std::int64_t source, std::vector<Upload>& uploads) {
    if (values == nullptr) return nullptr;
    const std::int64_t bytes = count_ * sizeof(T);
    uploads.push_back({values, DType::kFloat8, bytes, place(source), DType::kFloat8});
    return place(source);
  }

  const T* add(const CodeRows& codes, std::int64_t source, std::vector<Upload>& uploads) {
    std::int64_t end = count_;
    for (auto run = codes.runs.rbegin(); run != codes.runs.rend(); end = run++->offset) {
      uploads.push_back({run->bytes.get(), DType::kFloat8, end - run->offset,
                         place(source) + run->offset, DType::kFloat8});
    }
    return codes ? place(source) : nullptr;
  }

 private:
  T* place(std::int64_t source) {
    if (!memory_) memory_ = allocate_device(count_ * sizeof(T) * sources_);
    return view_of<T>(memory_) + source * count_;
  }

  std::int64_t count_;
  std::int64_t sources_;
  Buffer memory_;
};

}  // namespace

Operands choose_operands(const Gpu& gpu, std::span<const WeightSource> sources,
                         bool may_use_cublas) {
  const auto suits_fp8 = [](const WeightSource& source) {
    return source.quantized->input_scheme != InputScheme::kNone && source.columns % 16 == 0 &&
           source.quantized->permutation.empty();
  };
  // Powers of two move into the exponents of the codes.
  const auto has_row_scales = [](const WeightSource& source) {
    return source.quantized->groups(source.columns) == 1 ||
           source.quantized->scale_type == ScaleType::kPowerOfTwo;
  };
  if (!gpu.has.fp8_gemm || !std::ranges::all_of(sources, suits_fp8)) return Operands::kMixed;
  const bool is_by_row = std::ranges::all_of(sources, has_row_scales);
  if (!gpu.has.wgmma) {
    const bool suits_cublas = may_use_cublas && sources.front().rows() % kStripRows == 0;
    return is_by_row && suits_cublas ? Operands::kFp8 : Operands::kMixed;
  }
  if (is_by_row) return Operands::kFp8;
  return std::ranges::all_of(sources, has_block_scales) ? Operands::kFp8Blocks : Operands::kMixed;
}

void pack_quantized(CudaStream& stream, Uploader& uploader, std::span<const WeightSource> sources,
                    PackedWeight& weight) {
  const bool is_mixed = weight.operands == Operands::kMixed;
  if (is_mixed) weight.layout = layout_of(sources);
  weight.values = allocate_device(weight.experts * weight.expert_bytes());
  const bool has_scales = weight.operands == Operands::kFp8Blocks;
  weight.scales = has_scales
                      ? copy_to_device(stream, block_scales_of(sources, weight))
                      : allocate_device(weight.experts * weight.expert_scales() * sizeof(float));
  weight.permutation = copy_to_device(stream, permutations_of(sources));
  if (!is_mixed) weight.input_scales = copy_to_device(stream, input_scales_of(sources));

  const QuantizedWeight& first = *sources.front().quantized;
  const std::int64_t groups = first.groups(weight.columns);
  Staging<std::uint8_t> codes(weight.rows * first.row_bytes(weight.columns), weight.experts);
  Staging<float> scales(weight.rows * groups, weight.experts);
  Staging<std::uint8_t> zero_points(weight.rows * groups, weight.experts);
  std::vector<Upload> uploads;
  std::vector<RawWeight> raws;
  for (std::int64_t expert = 0; expert < weight.experts; ++expert) {
    const QuantizedWeight& own = *sources[expert].quantized;
    raws.push_back(
        {.coding = own.coding,
         .codes = codes.add(own.codes, expert, uploads),
         .scales = scales.add(has_scales ? nullptr : own.scales.data(), expert, uploads),
         .zero_points = zero_points.add(own.zero_points.empty() ? nullptr : own.zero_points.data(),
                                        expert, uploads),
         .seed = sources[expert].random_seed,
         .rows = static_cast<int>(weight.rows),
         .columns = static_cast<int>(weight.code_columns),
         .group_size = static_cast<int>(own.group_size),
         .groups = static_cast<int>(groups),
         .is_gated = weight.is_gated(),
         .expert = expert});
  }
  uploader.upload(uploads, stream);
  for (const RawWeight& raw : raws) {
    (is_mixed ? launch_repack_mixed : launch_repack_fp8)(stream.handle(), raw, weight);
  }
  // The raw copy goes away, and products read weights before they wait for the kernel before them.
  stream.synchronize();
}

}  // namespace sailfin::cuda
