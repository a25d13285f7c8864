#include "backends/cuda/gemm/product.h"

#include "backends/cuda/rows/rows.h"

namespace sailfin::cuda {

bool rounds_for(const PackedWeight& weight, const PackedWeight& reader) {
  return weight.operands != Operands::kDense && weight.is_gated() && is_fp8(reader.operands) &&
         reader.input_scales;
}

Product describe_product(const PackedWeight& weight, const Matrix& input, const Matrix& output,
                         const PackedWeight* reader) {
  const OutputKind kind = output.type == DType::kFloat32 ? OutputKind::kFloat32
                          : weight.is_gated()            ? OutputKind::kSwiGlu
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
                                .gating = weight.gating}};
  if (is_fp8(weight.operands)) {
    const Fp8Rows rows = as_fp8_rows(input, weight);
    product.input = rows.codes;
    product.token_scales = rows.scales;
  }
  if (reader != nullptr && rounds_for(weight, *reader)) {
    const Fp8Rows rows = as_fp8_rows(output, *reader);
    product.output.fixed_scales = rows.fixed_scales;
    product.output.token_scales = rows.scales;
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
