#include "backends/cuda/gemm/product.h"

namespace sailfin::cuda {

Product describe_product(const PackedWeight& weight, const Activation& input,
                         const Activation& result) {
  const Matrix& output = result.memory();
  const OutputKind kind = output.type == DType::kFloat32                      ? OutputKind::kFloat32
                          : weight.is_gated() && output.columns < weight.rows ? OutputKind::kSwiGlu
                                                                              : OutputKind::kPlain;
  Product product = {
      .type = weight.type,
      .operands = weight.operands,
      .input = input.memory(),
      .weight = weight.matrix(),
      .weight_scales = view_of<float>(weight.scales),
      .narrow_bias = kind == OutputKind::kPlain ? weight.narrow_biases.get() : nullptr,
      .layout = weight.layout,
      .output = {.data = output.data,
                 .bias = weight.bias(),
                 .kind = kind,
                 .tokens = static_cast<int>(output.rows),
                 .rows = static_cast<int>(weight.rows),
                 .width = output.columns,
                 .gating = GatingTerms::of(weight.gating)},
      .grouping = {.expert_bytes = weight.expert_bytes(), .expert_scales = weight.expert_scales()}};
  if (input.format().is_fp8) {
    product.input = input.codes();
    product.token_scales = input.scales();
  }
  if (result.format().is_fp8) {
    product.output.fixed_scales = result.format().fixed_scale;
    product.output.token_scales = result.scales();
  }
  return product;
}

GemmShape shape_of(const Product& product) {
  const GemmOutput& output = product.output;
  constexpr bool kCublasScalesRows = SAILFIN_CUBLAS_SCALES_ROWS;
  const bool needs_scaling = is_fp8(product.operands) && !kCublasScalesRows;
  const bool adds_bias = output.bias != nullptr && product.narrow_bias == nullptr;
  return {.tokens = output.tokens,
          .rows = output.rows,
          .columns = product.weight.columns,
          .has_epilogue = output.kind == OutputKind::kSwiGlu || adds_bias || needs_scaling,
          .operands = product.operands,
          .record_bytes = product.operands == Operands::kMixed ? product.layout.record_bytes() : 0,
          .is_additive = output.kind == OutputKind::kPlain};
}

GemmShape shape_of(const PackedWeight& weight, std::int64_t tokens) {
  return shape_of(
      describe_product(weight, {}, Matrix{nullptr, weight.type, tokens, weight.outputs()}));
}

}  // namespace sailfin::cuda
