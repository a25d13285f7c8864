#pragma once

// Random quantized layers, and the reference for their products.

#include <memory>
#include <optional>
#include <vector>

#include "backends/product_test.h"

namespace sailfin::harness {

struct Form {
  Coding coding = Coding::kInt4;
  /// Zero means all columns.
  int group_size = 0;
  /// The rows that share a scale.
  int block_rows = 1;
  /// Unset means the model's type.
  std::optional<ScaleType> scale_type;
  bool has_zero_points = false;
  bool is_permuted = false;
  InputScheme input = InputScheme::kNone;
};

struct QuantizedShape {
  std::vector<int> parts;
  int columns = 0;
  bool has_bias = false;
  ActivationFn activation = ActivationFn::kNone;
  Gating gating;
  bool gives_float32 = false;
  /// Columns of codes that multiply no input, scattered among the others. For a permuted form.
  int padding = 0;
};

struct QuantizedLayer {
  QuantizedShape shape;
  /// Dequantized, with the columns in the order of the input.
  HostMatrix values;
  std::vector<float> bias;
  std::unique_ptr<Weight> weight;
};

/// The root mean square of uniform codes.
double typical_value(Coding coding);

/// Hopper's FP8 tensor cores cut every term, and the sum after each 32 of them, to 13 bits below
/// the leading bit of the largest. The terms' errors have random signs, and those of the sum do
/// not.
double fp8_summation_error(std::int64_t count, double largest_sum);

/// Overwrites what QuantizedTest::add_codes made, which a packed weight must not need.
void spoil_codes(const WeightSource& source);

class QuantizedTest : public ProductTest {
 protected:
  /// All but the codes. The scales differ by a factor of up to four, and keep the results near 1.
  WeightSource make_source(const QuantizedShape& shape);
  /// Gives the source random, unaligned codes. Returns its values as QuantizedLayer has them.
  HostMatrix add_codes(WeightSource& source);
  /// The codes are gone before the weight is used.
  QuantizedLayer make_layer(const QuantizedShape& shape);
  /// Under an FP8 scheme, values that its rounding leaves as they are, so that the tolerance need
  /// not grow: each run of 32 has the largest FP8 number times a power of two of its own.
  HostMatrix make_input(int rows, int columns);
  DType output_type(const QuantizedShape& shape);
  /// Every output must be finite. A sample, which takes in each row's end, must be right.
  void compare(const QuantizedLayer& layer, const HostMatrix& input, const HostMatrix& output,
               int skipped_row = -1);
  /// One workspace serves all the row counts.
  void check(const QuantizedShape& shape, const std::vector<int>& row_counts);

  Form form_;
  /// The most parts of a sum that may be added in the output's type.
  int rounded_parts_ = 1;

 private:
  Expected expected_product(const QuantizedLayer& layer, const float* input, std::int64_t row);
  Expected expected_output(const QuantizedLayer& layer, const float* input, std::int64_t column);
};

}  // namespace sailfin::harness
