#include "backends/cuda/gemm/linear.h"

#include "backends/cuda/rows/rows.h"
#include "core/error.h"

namespace sailfin::cuda {
namespace {

Matrix place_in(std::span<std::byte> scratch, DType type, std::int64_t rows, std::int64_t columns) {
  const Matrix matrix = {scratch.data(), type, rows, columns};
  if (matrix.bytes() > scratch.size()) {
    fail("a product of {} rows needs {} bytes of scratch memory; its workspace has {}", rows,
         matrix.bytes(), scratch.size());
  }
  return matrix;
}

GemmOutput describe_output(const PackedWeight& weight, const Matrix& output) {
  const OutputKind kind = output.type == DType::kFloat32 ? OutputKind::kFloat32
                          : weight.is_gated()            ? OutputKind::kSwiGlu
                                                         : OutputKind::kPlain;
  return {output.data,
          weight.bias(),
          kind,
          static_cast<int>(output.rows),
          static_cast<int>(weight.rows),
          output.columns};
}

/// Queues what the input still needs.
Product prepare(const Queue& queue, const LinearArgs& args, std::span<std::byte> scratch) {
  const auto& weight = static_cast<const PackedWeight&>(*args.weight);
  Product product = {.type = weight.type,
                     .input = args.input,
                     .weight = weight.matrix(),
                     .weight_scales = view_of<float>(weight.scales),
                     .layout = weight.layout,
                     .output = describe_output(weight, args.output)};
  const auto spare = [&] {
    return place_in(scratch, args.input.type, args.input.rows, args.input.columns);
  };
  if (is_fp8(weight.operands)) {
    const Fp8Rows rows = as_fp8_rows(args.is_prepared ? args.input : spare(), weight.input_scale);
    if (!args.is_prepared) launch_quantize_rows(queue, args.input, rows);
    product.input = rows.codes;
    product.token_scales = rows.scales;
  } else if (weight.permutation) {
    product.input = spare();
    launch_permute_columns(queue, args.input, view_of<std::int32_t>(weight.permutation),
                           product.input);
  }
  return product;
}

}  // namespace

Linear::Linear(const Gpu& gpu) {
  const std::size_t meetings_bytes = sizeof(int) * kMeetingStride * gpu.multiprocessors;
  mail_ = allocate_device(std::size_t{kMaxSharedBytes} * gpu.multiprocessors);
  meetings_ = allocate_device(meetings_bytes);
  CudaStream stream;
  stream.zero(meetings_.get(), meetings_bytes);
  stream.synchronize();
}

const std::optional<GemmPlan>& Linear::plan_for(const Queue& queue, const GemmShape& shape) {
  const auto [entry, is_new] = plans_.try_emplace({shape, queue.gpu.multiprocessors});
  if (is_new) entry->second = plan_gemm(queue.gpu, *queue.tuning, shape);
  return entry->second;
}

void Linear::run(const Queue& queue, const LinearArgs& args, std::span<std::byte> scratch) {
  if (args.input.rows == 0) return;
  const auto& weight = static_cast<const PackedWeight&>(*args.weight);
  if (args.output.type != DType::kFloat32) check_width(weight.outputs());
  const Product product = prepare(queue, args, scratch);
  const bool is_mixed = weight.operands == Operands::kMixed;
  const bool has_epilogue = weight.is_gated() || weight.bias() != nullptr;
  const GemmShape shape = {.tokens = args.input.rows,
                           .rows = weight.rows,
                           .columns = weight.columns,
                           .has_epilogue = has_epilogue,
                           .operands = weight.operands,
                           .record_bytes = is_mixed ? weight.layout.record_bytes() : 0,
                           .is_additive = product.output.kind == OutputKind::kPlain};
  if (const std::optional<GemmPlan>& plan = plan_for(queue, shape)) {
    return launch_hopper_gemm(queue, *plan, product, {mail_.get(), view_of<int>(meetings_)});
  }
  if (is_mixed && !queue.gpu.is_hopper) return launch_portable_gemm(queue, product);
  if (!suits_cublas(shape)) fail("no launch of a product fits SAILFIN_CUDA_TUNING; unset it");
  const Matrix sums = weight.is_gated()
                          ? place_in(scratch, args.output.type, args.output.rows, weight.rows)
                          : args.output;
  cublas_.multiply(queue.stream, product, sums);
  if (has_epilogue) launch_epilogue_pass(queue, sums, weight, args.output);
}

}  // namespace sailfin::cuda
