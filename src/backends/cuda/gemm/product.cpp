#include "backends/cuda/gemm/product.h"

namespace sailfin::cuda {

Product describe_product(const PackedWeight& weight, const Matrix& input,
                         const Activation& result) {
  const Matrix& output = result.memory();
  const OutputKind kind = output.type == DType::kFloat32                      ? OutputKind::kFloat32
                          : weight.is_gated() && output.columns < weight.rows ? OutputKind::kSwiGlu
                                                                              : OutputKind::kPlain;
  Product product = {.type = weight.type,
                     .operands = weight.operands,
                     .input = input,
                     .weight = weight.matrix(),
                     .weight_scales = view_of<float>(weight.scales),
                     .layout = weight.layout,
                     .output = {.data = output.data,
                                .bias = weight.bias(),
                                .kind = kind,
                                .tokens = static_cast<int>(output.rows),
                                .rows = static_cast<int>(weight.rows),
                                .width = output.columns,
                                .gating = GatingTerms::of(weight.gating)}};
  if (is_fp8(weight.operands)) {
    const Activation quantized(input, weight.input_format());
    product.input = quantized.codes();
    product.token_scales = quantized.scales();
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
  return {
      .tokens = output.tokens,
      .rows = output.rows,
      .columns = product.weight.columns,
      .has_epilogue = output.kind == OutputKind::kSwiGlu || output.bias != nullptr || needs_scaling,
      .operands = product.operands,
      .record_bytes = product.operands == Operands::kMixed ? product.layout.record_bytes() : 0,
      .is_additive = output.kind == OutputKind::kPlain};
}

}  // namespace sailfin::cuda
