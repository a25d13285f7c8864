#include "backends/cuda/gemm/linear.h"

#include <algorithm>
#include <limits>

#include "backends/cuda/gemm/portable_gemm.h"
#include "backends/cuda/gemm/skinny_gemm.h"
#include "backends/cuda/gemm/thin_gemm.h"
#include "backends/cuda/packed/packed.h"
#include "backends/cuda/rows/rows.h"
#include "core/error.h"

namespace sailfin::cuda {
namespace {

Matrix take_from(std::span<std::byte>& scratch, DType type, std::int64_t rows,
                 std::int64_t columns) {
  const Matrix matrix = {scratch.data(), type, rows, columns};
  if (matrix.bytes() > scratch.size()) {
    fail("a product of {} rows needs {} bytes of scratch memory; its workspace has {}", rows,
         matrix.bytes(), scratch.size());
  }
  constexpr std::size_t kAlignment = 256;
  scratch = scratch.subspan(std::min(round_up(matrix.bytes(), kAlignment), scratch.size()));
  return matrix;
}

}  // namespace

Linear::Linear(const Gpu& gpu) {
  if (Cublas::can_start()) cublas_.emplace();
  const std::size_t meetings_bytes = sizeof(int) * kMeetingStride * (1 + gpu.multiprocessors);
  mail_ = allocate_device(std::size_t{kMaxSharedBytes} * gpu.multiprocessors);
  meetings_ = allocate_device(meetings_bytes);
  CudaStream stream;
  stream.zero(meetings_.get(), meetings_bytes);
  stream.synchronize();
}

bool Linear::run_on_hopper(const Queue& queue, const Product& product, GemmShape shape,
                           bool leaves_room) {
  shape.is_contended = queue.is_contended;
  shape.has_early_successor = queue.has_early_successor;
  const auto [entry, is_new] = plans_.try_emplace({shape, queue.gpu.multiprocessors, leaves_room});
  std::optional<GemmPlan>& plan = entry->second;
  if (is_new) plan = plan_gemm(queue.gpu, *queue.tuning, shape);
  // Every block takes this much beside its own shared memory.
  constexpr int kBlockBytes = 1024;
  if (is_new && leaves_room && plan && plan->shared_bytes() > kMaxSharedBytes - kBlockBytes) {
    Tuning tighter = *queue.tuning;
    tighter.set("gemm_kib", (kMaxSharedBytes - kBlockBytes) / 1024);
    plan = plan_gemm(queue.gpu, tighter, shape);
  }
  // A trip to L2 takes microseconds while the weight streams, so that kernel needs all the time.
  if (is_new && leaves_room && plan) {
    plan->lead =
        queue.tuning->get("gemm_lead", shape.rows, shape.columns, std::numeric_limits<int>::max());
  }
  if (plan) {
    launch_hopper_gemm(queue, *plan, product,
                       {.mail = mail_.get(),
                        .arrivals = view_of<int>(meetings_) + kMeetingStride,
                        .claims = view_of<unsigned>(meetings_)});
  } else if (queue.gpu.has.wgmma && (!suits_cublas(shape) || queue.tuning->is_deterministic())) {
    fail("no launch of a product fits SAILFIN_CUDA_TUNING; unset it");
  }
  return plan.has_value();
}

bool Linear::run(const Queue& queue, const LinearArgs& args, std::span<std::byte> scratch,
                 bool leaves_room) {
  const auto& weight = static_cast<const PackedWeight&>(*args.weight);
  check_formats(args.input, weight, args.output);
  const std::int64_t tokens = args.input.memory().rows;
  if (tokens == 0) return false;
  if (args.output.memory().type != DType::kFloat32) check_width(weight.outputs());
  const auto skinny = plan_skinny_gemm(queue.gpu, *queue.tuning, shape_of(weight, tokens));
  Activation input = args.input;
  if (weight.permutation || (is_fp8(weight.operands) && !input.format().is_fp8 && !skinny)) {
    input = {take_from(scratch, weight.type, tokens, weight.code_columns), weight.input_format()};
    prepare_rows(queue, weight, {args.input.matrix(), tokens}, input.memory());
  }
  const Product product = describe_product(weight, input, args.output);
  const bool is_deterministic = queue.tuning->is_deterministic();
  if (is_thin(product) && !is_deterministic) {
    launch_thin_gemm(queue, product);
    return false;
  }
  if (skinny) {
    launch_skinny_gemm(queue, *skinny, product, ceil_div(tokens, kSkinnyTokens));
    return true;
  }
  const GemmShape shape = shape_of(product);
  if (run_on_hopper(queue, product, shape, leaves_room)) return true;
  if (weight.operands == Operands::kMixed || is_deterministic || !cublas_) {
    const int tile_tokens = portable_tile_tokens(queue, shape);
    launch_portable_gemm(queue, product, tile_tokens, ceil_div(tokens, tile_tokens));
  } else {
    run_on_cublas(queue, product, args.output.matrix(), scratch);
  }
  return false;
}

void Linear::run_on_cublas(const Queue& queue, const Product& product, const Matrix& output,
                           std::span<std::byte> scratch) {
  const bool scales_later = is_fp8(product.operands) && !queue.gpu.has.wgmma;
  const Matrix sums = product.output.kind == OutputKind::kSwiGlu
                          ? take_from(scratch, output.type, output.rows, product.output.rows)
                          : output;
  cublas_->multiply(queue.stream, product, sums,
                    {.bias = product.narrow_bias, .has_scales = !scales_later});
  if (scales_later || shape_of(product).has_epilogue)
    launch_epilogue_pass(queue, product, sums, scales_later);
}

void Linear::run(const Queue& queue, const LinearGeluArgs& args, std::span<std::byte> scratch) {
  const auto& weight = static_cast<const PackedWeight&>(*args.weight);
  const Matrix& output = args.output;
  const bool fuses = cublas_ && weight.narrow_biases && !queue.tuning->is_deterministic() &&
                     queue.tuning->get("cublas", output.rows > kWidestTile ? 1 : 0) != 0;
  if (!fuses || output.rows == 0) {
    run(queue, LinearArgs{args.input, &weight, output}, scratch);
    return launch_gelu(queue, args.gelu, output);
  }
  check_width(weight.rows);
  // cuBLASLt has only the tanh form.
  const bool is_tanh = args.gelu == Gelu::kTanh;
  cublas_->multiply(queue.stream, describe_product(weight, args.input, output), output,
                    {.bias = weight.narrow_biases.get(), .has_gelu = is_tanh});
  if (!is_tanh) launch_gelu(queue, args.gelu, output);
}

void Linear::run_grouped(const Queue& queue, const Product& product, const GroupedShape& grouped) {
  GemmShape shape = shape_of(product);
  shape.tokens = grouped.longest;
  shape.grouped = grouped;
  if (run_on_hopper(queue, product, shape)) return;
  launch_portable_gemm(queue, product, grouped.tile_tokens, grouped.most_segments);
}

}  // namespace sailfin::cuda
