#include "backends/cuda/weights/packed_weight.h"

#include "backends/cuda/plans/op_limits.h"
#include "backends/cuda/weights/quantized_weight.h"
#include "ops/planner.h"
#include "ops/sampling.h"

namespace sailfin::cuda {
namespace {

void pack_dense(CudaStream& stream, Uploader& uploader, std::span<const WeightSource> sources,
                PackedWeight& weight) {
  const bool is_gated = weight.is_gated();
  weight.values = allocate_device(weight.matrix().bytes());
  const std::int64_t run = is_gated ? kGateRun * weight.columns : 1;
  std::vector<Upload> uploads;
  bool has_random_parts = false;
  for (std::int64_t expert = 0; expert < weight.experts; ++expert) {
    const WeightSource& source = sources[expert];
    std::int64_t first_row = 0;
    for (const WeightPart& part : source.parts) {
      const Upload upload = {
          .source = part.data,
          .source_type = part.type,
          .count = part.rows * source.columns,
          .target = weight.matrix().slice(expert * weight.rows + first_row, 0).data,
          .target_type = source.type,
          .run = run,
          .pitch = is_gated ? 2 * run : run};
      if (part.data != nullptr) {
        uploads.push_back(upload);
      } else {
        launch_random_fill(stream.handle(), upload, source.random_bound,
                           random_bits(source.random_seed, first_row));
        has_random_parts = true;
      }
      first_row += is_gated ? kGateRun : part.rows;
    }
  }
  // Products read weights before they wait for the kernel before them.
  if (has_random_parts) stream.synchronize();
  uploader.upload(uploads, stream);
}

void pack_bias(CudaStream& stream, std::span<const WeightSource> sources, PackedWeight& weight) {
  std::vector<float> bias;
  for (const WeightSource& source : sources) {
    for (std::int64_t row = 0; row < weight.rows; ++row) {
      bias.push_back(source.bias[source_row(row, weight.rows, weight.is_gated())]);
    }
  }
  const auto upload_as = [&](DType type) {
    std::vector<std::byte> values(bias.size() * size_of(type));
    convert(bias.data(), DType::kFloat32, values.data(), type, bias.size());
    Buffer buffer = allocate_device(values.size());
    stream.copy(buffer.get(), values.data(), values.size());
    stream.synchronize();
    return buffer;
  };
  weight.biases = upload_as(DType::kFloat32);
  if (weight.operands == Operands::kDense && weight.experts == 1)
    weight.narrow_biases = upload_as(weight.type);
}

}  // namespace

std::unique_ptr<PackedWeight> pack_stack(const Gpu& gpu, CudaStream& stream, Uploader& uploader,
                                         std::span<const WeightSource> sources,
                                         bool may_use_cublas) {
  const WeightSource& source = sources.front();
  auto weight = std::make_unique<PackedWeight>(source);
  weight->experts = std::ssize(sources);
  check_weight_support({"a layer", weight->rows, weight->columns, weight->activation});
  if (source.quantized) {
    weight->operands = choose_operands(gpu, sources, may_use_cublas);
    weight->needs_cublas = is_fp8(weight->operands) && !gpu.has.wgmma;
    pack_quantized(stream, uploader, sources, *weight);
  } else {
    pack_dense(stream, uploader, sources, *weight);
  }
  if (!source.bias.empty()) pack_bias(stream, sources, *weight);
  return weight;
}

}  // namespace sailfin::cuda
