#include "backends/quantized_layer.h"

#include <algorithm>
#include <array>
#include <cmath>

namespace sailfin::harness {
namespace {

/// The products that one case's reference may compute. Beyond that it takes a sample.
constexpr double kReferenceBudget = 3e5;
constexpr float kStaticInputScale = 0x1p-7F;

/// From the definitions of the formats, and not from the code under test.
double decode(Coding coding, int code) {
  if (is_integer(coding)) return code;
  const int sign_bit = bits_of(coding) - 1;
  const int mantissa_bits = coding == Coding::kE4M3 ? 3 : 1;
  const int bias = coding == Coding::kE4M3 ? 7 : 1;
  const int exponent = (code & ((1 << sign_bit) - 1)) >> mantissa_bits;
  const int mantissa =
      (code & ((1 << mantissa_bits) - 1)) + (exponent > 0 ? 1 << mantissa_bits : 0);
  const double size = std::ldexp(mantissa, std::max(exponent, 1) - bias - mantissa_bits);
  return code >> sign_bit != 0 ? -size : size;
}

ScaleType scale_type_of(DType type) {
  if (type == DType::kFloat32) return ScaleType::kFloat32;
  return type == DType::kFloat16 ? ScaleType::kFloat16 : ScaleType::kBFloat16;
}

void round_scales(ScaleType type, std::span<float> scales) {
  if (type == ScaleType::kFloat16) round_to(DType::kFloat16, scales);
  if (type == ScaleType::kBFloat16) round_to(DType::kBFloat16, scales);
  if (type != ScaleType::kPowerOfTwo) return;
  for (float& scale : scales) scale = std::exp2(std::round(std::log2(scale)));
}

}  // namespace

double fp8_summation_error(std::int64_t count, double largest_sum) {
  return 0x1p-13 * largest_sum * (2 * std::sqrt(count) + count / 64.0);
}

double typical_value(Coding coding) {
  constexpr std::array kRootMeanSquares = {4.6, 74.0, 100.0, 2.9};
  return kRootMeanSquares[static_cast<int>(coding)];
}

WeightSource QuantizedTest::make_source(const QuantizedShape& shape) {
  WeightSource source = {.columns = shape.columns,
                         .activation = shape.activation,
                         .gating = shape.gating,
                         .type = bench().type()};
  QuantizedWeight weight = {
      .coding = form_.coding,
      .group_size = std::min(form_.group_size > 0 ? form_.group_size : INT32_MAX,
                             shape.columns + shape.padding),
      .scale_type = form_.scale_type.value_or(scale_type_of(bench().type())),
      .input_scheme = form_.input,
      .input_scale = form_.input == InputScheme::kFp8Static ? kStaticInputScale : 0};
  if (form_.is_permuted) weight.permutation = random().permutation(shape.columns + shape.padding);
  std::ranges::replace_if(
      weight.permutation, [&](int column) { return column >= shape.columns; }, kPaddingColumn);
  const float typical = 1 / std::sqrt(shape.columns) / typical_value(form_.coding);
  std::vector<float> scales(weight.groups(shape.columns));
  for (const int rows : shape.parts) {
    source.parts.push_back({.rows = rows});
    for (int row = 0; row < rows; ++row) {
      if (row % form_.block_rows == 0) {
        for (float& scale : scales) scale = typical * random().uniform(0.5, 2);
      }
      weight.scales.insert(weight.scales.end(), scales.begin(), scales.end());
    }
  }
  round_scales(weight.scale_type, weight.scales);
  for (std::size_t i = 0; form_.has_zero_points && i < weight.scales.size(); ++i) {
    weight.zero_points.push_back(random().integer(0, (1 << bits_of(form_.coding)) - 1));
  }
  source.quantized = std::move(weight);
  return source;
}

HostMatrix QuantizedTest::add_codes(WeightSource& source) {
  QuantizedWeight& weight = *source.quantized;
  HostMatrix values(source.rows(), source.columns);
  const int bits = bits_of(weight.coding);
  const std::int64_t row_bytes = weight.row_bytes(values.columns);
  const auto storage = std::make_shared<std::vector<std::uint8_t>>(1 + values.rows * row_bytes);
  std::vector<double> decoded(1 << bits);
  for (int code = 0; code < 1 << bits; ++code) decoded[code] = decode(weight.coding, code);
  for (std::int64_t row = 0; row < values.rows; ++row) {
    const std::int64_t first_group = row * weight.groups(values.columns);
    for (int k = 0; k < source.code_columns(); ++k) {
      int code = random().bits() >> (64 - bits);
      if (weight.coding == Coding::kE4M3 && (code & 0x7F) == 0x7F) --code;
      (*storage)[1 + row * row_bytes + k * bits / 8] |= code << (k * bits % 8);
      const std::int64_t group = first_group + k / weight.group_size;
      const int middle = is_integer(weight.coding) ? 1 << (bits - 1) : 0;
      const int zero = form_.has_zero_points ? weight.zero_points[group] : middle;
      const int column = form_.is_permuted ? weight.permutation[k] : k;
      if (column == kPaddingColumn) continue;
      values.row(row)[column] = (decoded[code] - zero) * weight.scales[group];
    }
  }
  // Each part has a run of its own.
  std::int64_t offset = 0;
  for (const WeightPart& part : source.parts) {
    weight.codes.runs.push_back({{storage, storage->data() + 1 + offset}, offset});
    offset += part.rows * row_bytes;
  }
  return values;
}

void spoil_codes(const WeightSource& source) {
  const QuantizedWeight& weight = *source.quantized;
  std::fill_n(const_cast<std::uint8_t*>(weight.codes.at(0)),
              source.rows() * weight.row_bytes(source.columns), 0xFF);
}

QuantizedLayer QuantizedTest::make_layer(const QuantizedShape& shape) {
  WeightSource source = make_source(shape);
  QuantizedLayer layer = {.shape = shape, .values = add_codes(source)};
  if (shape.has_bias) layer.bias = random().matrix(1, source.rows(), bench().type()).values;
  source.bias = layer.bias;
  layer.weight = bench().ops().pack_weight(bench().stream(), source);
  spoil_codes(source);
  return layer;
}

HostMatrix QuantizedTest::make_input(int rows, int columns) {
  if (form_.input == InputScheme::kNone) {
    return random().matrix(rows, columns, bench().activation_type());
  }
  HostMatrix input(rows, columns);
  for (int row = 0; row < rows; ++row) {
    for (int first = 0; first < columns; first += 32) {
      const std::span run(input.row(row) + first, std::min(32, columns - first));
      const float unit = std::ldexp(1.F, -random().integer(3, 6));
      for (float& value : run) value = unit * random().integer(-14, 14);
      run[random().integer(0, std::ssize(run) - 1)] = unit * (random().chance(0.5) ? 14 : -14);
    }
  }
  return input;
}

DType QuantizedTest::output_type(const QuantizedShape& shape) {
  return shape.gives_float32 ? DType::kFloat32 : bench().activation_type();
}

/// A back end may round each weight to the activations' type, and the sum to the output's before
/// and after the bias. The weights' errors are independent, and four times their norm is seven
/// deviations.
Expected QuantizedTest::expected_product(const QuantizedLayer& layer, const float* input,
                                         std::int64_t row) {
  const std::int64_t columns = layer.values.columns;
  const DType output = output_type(layer.shape);
  double sum = 0;
  double magnitude = 0;
  double squares = 0;
  double highest = 0;
  double lowest = 0;
  const float* weights = layer.values.row(row);
  for (std::int64_t i = 0; i < columns; ++i) {
    const double term = double{input[i]} * weights[i];
    sum += term;
    magnitude += std::abs(term);
    squares += term * term;
    highest = std::max(highest, sum);
    lowest = std::min(lowest, sum);
  }
  const double bias = layer.bias.empty() ? 0 : layer.bias[row];
  const double largest_part = highest - lowest;
  double error = summation_error(columns, magnitude) +
                 4 * unit_roundoff(bench().activation_type()) * std::sqrt(squares) +
                 rounding_error(output, sum);
  if (!layer.bias.empty()) error += rounding_error(output, sum + bias);
  if (layer.weight->input_format().is_fp8) {
    error += fp8_summation_error(columns, largest_part);
  }
  // Each part but one is rounded, and so is each addition. Their signs are independent.
  error +=
      2 * std::sqrt(rounded_parts_ - 1) * rounding_error(output, largest_part + std::abs(bias));
  return {sum + bias, error};
}

Expected QuantizedTest::expected_output(const QuantizedLayer& layer, const float* input,
                                        std::int64_t column) {
  const Expected gate = expected_product(layer, input, column);
  if (layer.shape.activation == ActivationFn::kNone) return gate;
  return expected_gating(layer.shape.gating, gate,
                         expected_product(layer, input, column + layer.weight->outputs()),
                         output_type(layer.shape));
}

void QuantizedTest::compare(const QuantizedLayer& layer, const HostMatrix& input,
                            const HostMatrix& output, int skipped_row) {
  const double share = kReferenceBudget / input.rows / layer.values.values.size();
  Comparison comparison;
  for (std::int64_t row = 0; row < output.rows; ++row) {
    if (row == skipped_row) continue;
    ASSERT_EQ(count_finite(std::span(output.row(row), output.columns)), output.columns)
        << "in row " << row;
    for (std::int64_t column = 0; column < output.columns; ++column) {
      if (column + 1 < output.columns && !random().chance(share)) continue;
      comparison.check(output, row, column, expected_output(layer, input.row(row), column));
    }
  }
}

void QuantizedTest::check(const QuantizedShape& shape, const std::vector<int>& row_counts) {
  const QuantizedLayer layer = make_layer(shape);
  const Context context = context_for(*layer.weight, std::ranges::max(row_counts));
  for (const int rows : row_counts) {
    SCOPED_TRACE(::testing::Message()
                 << rows << " rows by " << layer.values.rows << " x " << shape.columns);
    const HostMatrix input = make_input(rows, shape.columns);
    compare(layer, input, multiply(context, *layer.weight, input, output_type(shape)));
  }
}

}  // namespace sailfin::harness
