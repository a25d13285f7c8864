#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

#include "backends/product_test.h"

namespace sailfin::harness {
namespace {

const std::vector<int> kEveryRowCount = {1,  2,  3,  4,  7,   8,   9,   16,
                                         17, 33, 64, 65, 128, 129, 257, 701};
const std::vector<int> kSomeRowCounts = {1, 9, 33, 150};

/// The products that one case's reference may compute. Beyond that it takes a sample.
constexpr double kReferenceBudget = 4e6;

struct LayerShape {
  std::vector<int> parts;
  int columns = 0;
  bool has_bias = false;
  ActivationFn activation = ActivationFn::kNone;
  Gating gating;
  bool gives_float32 = false;
  /// One for each part, if they differ from the type that is kept.
  std::vector<DType> source_types;
  /// The typical size of a result.
  float gain = 1;
};

struct Layer {
  LayerShape shape;
  HostMatrix values;
  std::vector<float> bias;
  std::unique_ptr<Weight> weight;
};

/// One row of the stack times `input`. A back end may round it to `type` before and after the bias.
Expected expected_product(const Layer& layer, const float* input, std::int64_t row, DType type) {
  const float* weights = layer.values.row(row);
  double sum = 0;
  double magnitude = 0;
  for (std::int64_t i = 0; i < layer.values.columns; ++i) {
    const double term = double{input[i]} * weights[i];
    sum += term;
    magnitude += std::abs(term);
  }
  const double error = summation_error(layer.values.columns, magnitude) + rounding_error(type, sum);
  if (layer.bias.empty()) return {sum, error};
  return {sum + layer.bias[row], error + rounding_error(type, sum + layer.bias[row])};
}

Expected expected_output(const Layer& layer, const float* input, std::int64_t column, DType type) {
  const Expected gate = expected_product(layer, input, column, type);
  if (layer.shape.activation == ActivationFn::kNone) return gate;
  return expected_gating(layer.shape.gating, gate,
                         expected_product(layer, input, column + layer.weight->outputs(), type),
                         type);
}

class LinearTest : public ProductTest {
 protected:
  /// The sources are unaligned, and gone before the weight is used.
  Layer make_layer(const LayerShape& shape) {
    Layer layer = {.shape = shape};
    WeightSource source = {.columns = shape.columns,
                           .activation = shape.activation,
                           .gating = shape.gating,
                           .type = bench().type()};
    const float bound = shape.gain * 3 / std::sqrt(static_cast<float>(shape.columns));
    std::vector<std::vector<std::byte>> storage;
    for (std::size_t i = 0; i < shape.parts.size(); ++i) {
      const DType type = shape.source_types.empty() ? bench().type() : shape.source_types[i];
      const HostMatrix part = random().matrix(shape.parts[i], shape.columns, type, bound);
      std::vector<std::byte>& bytes = storage.emplace_back(encode(part.values, type));
      bytes.insert(bytes.begin(), std::byte());
      source.parts.push_back({&bytes[1], type, part.rows});
      layer.values.values.insert(layer.values.values.end(), part.values.begin(), part.values.end());
    }
    layer.values.rows = source.rows();
    layer.values.columns = shape.columns;
    round_to(bench().type(), layer.values.values);
    if (shape.has_bias) layer.bias = random().matrix(1, source.rows(), bench().type()).values;
    source.bias = layer.bias;
    layer.weight = bench().ops().pack_weight(bench().stream(), source);
    for (std::vector<std::byte>& bytes : storage) std::ranges::fill(bytes, std::byte{0xFF});
    return layer;
  }

  DType output_type(const LayerShape& shape) {
    return shape.gives_float32 ? DType::kFloat32 : bench().activation_type();
  }

  /// Every output must be finite. A sample, which takes in each row's ends, must be right.
  void compare(const Layer& layer, const HostMatrix& input, const HostMatrix& output,
               int skipped_row = -1) {
    const double share = kReferenceBudget / input.rows / layer.values.values.size();
    const DType type = output_type(layer.shape);
    Comparison comparison;
    for (std::int64_t row = 0; row < output.rows; ++row) {
      if (row == skipped_row) continue;
      ASSERT_EQ(count_finite(std::span(output.row(row), output.columns)), output.columns)
          << "in row " << row;
      for (std::int64_t column = 0; column < output.columns; ++column) {
        if (column > 0 && column + 1 < output.columns && !random().chance(share)) continue;
        comparison.check(output, row, column, expected_output(layer, input.row(row), column, type));
      }
    }
  }

  /// One workspace serves all the row counts.
  void check(const LayerShape& shape, const std::vector<int>& row_counts) {
    const Layer layer = make_layer(shape);
    const Context context = context_for(*layer.weight, std::ranges::max(row_counts));
    for (const int rows : row_counts) {
      SCOPED_TRACE(::testing::Message()
                   << rows << " rows by " << layer.values.rows << " x " << shape.columns);
      const HostMatrix input = random().matrix(rows, shape.columns, bench().activation_type());
      compare(layer, input, multiply(context, *layer.weight, input, output_type(shape)));
    }
  }

  /// The transposed values of a weight that the back end has filled.
  HostMatrix random_weight(std::uint64_t seed, float bound) {
    constexpr int kColumns = 264;
    const auto weight = bench().ops().pack_weight(
        bench().stream(), {.parts = {{nullptr, bench().type(), 72}, {nullptr, bench().type(), 72}},
                           .columns = kColumns,
                           .type = bench().type(),
                           .random_bound = bound,
                           .random_seed = seed});
    HostMatrix identity(kColumns, kColumns);
    for (int i = 0; i < kColumns; ++i) identity.row(i)[i] = 1;
    return multiply(context_for(*weight, kColumns), *weight, identity, bench().activation_type());
  }
};

TEST_P(LinearTest, TakesAnyNumberOfRows) {
  check({.parts = {256}, .columns = 192}, kEveryRowCount);
}

TEST_P(LinearTest, TakesWidthsThatFillNoTile) {
  check({.parts = {8}, .columns = 8}, kEveryRowCount);
  check({.parts = {200}, .columns = 136}, kEveryRowCount);
  check({.parts = {1096}, .columns = 40}, kSomeRowCounts);
}

TEST_P(LinearTest, TakesOddWidths) {
  if (!bench().takes_any_shape()) GTEST_SKIP() << "widths are multiples of 8 on this device";
  check({.parts = {1}, .columns = 1}, kSomeRowCounts);
  check({.parts = {33, 5, 5}, .columns = 47, .has_bias = true}, kEveryRowCount);
  check({.parts = {19, 19}, .columns = 801, .has_bias = true, .activation = ActivationFn::kSwiGlu},
        kSomeRowCounts);
}

TEST_P(LinearTest, SumsDeepRowsIntoFewOutputs) {
  check({.parts = {72}, .columns = 4096}, {1, 2, 8, 16, 17, 65, 150});
  check({.parts = {24}, .columns = 14344, .has_bias = true}, {1, 9, 33});
  check({.parts = {40, 40}, .columns = 4104, .activation = ActivationFn::kSwiGlu}, {1, 9, 65});
}

TEST_P(LinearTest, MultipliesALayerOfRealSize) {
  check({.parts = {1536, 1536}, .columns = 576, .activation = ActivationFn::kSwiGlu}, {1, 16, 70});
  check({.parts = {576}, .columns = 1536}, {1, 16, 150});
}

TEST_P(LinearTest, IsRightInEveryFormOfLaunch) {
  if (GetParam().device != "cuda") GTEST_SKIP() << "only Hopper has several";
  for (const std::string form : {
           "gemm_rows=48,gemm_split=1,gemm_pair=1,gemm_boxes=2",
           "gemm_rows=64,gemm_split=2,gemm_pair=2,gemm_boxes=1,gemm_meet=0",
           "gemm_rows=96,gemm_split=4,gemm_pair=1,gemm_boxes=2",
           "gemm_rows=112,gemm_split=1,gemm_pair=2,gemm_boxes=2",
           "gemm_rows=128,gemm_split=3,gemm_pair=2,gemm_boxes=1",
           "gemm_rows=128,gemm_split=4,gemm_pair=2,gemm_boxes=1,gemm_meet=1",
           "gemm_rows=96,gemm_split=3,gemm_pair=1,gemm_boxes=1,gemm_meet=1",
       }) {
    SCOPED_TRACE(form);
    tune("cublas=0,skinny_mib=0," + form);
    check({.parts = {328}, .columns = 712, .has_bias = true}, {3, 24, 50, 90, 128, 180, 300});
    check({.parts = {200, 200}, .columns = 512, .activation = ActivationFn::kSwiGlu},
          {9, 128, 256});
  }
}

TEST_P(LinearTest, IsRightWhenBlocksClaimTheirTiles) {
  if (GetParam().device != "cuda") GTEST_SKIP() << "only on Hopper do they";
  bench().contend();
  for (const char* form : {"cublas=0,gemm_pair=1", "cublas=0,gemm_pair=2"}) {
    tune(form);
    check({.parts = {1096}, .columns = 1032, .has_bias = true}, {128, 700, 1300});
    check({.parts = {520, 520}, .columns = 1024, .activation = ActivationFn::kSwiGlu}, {180, 1300});
  }
}

TEST_P(LinearTest, StacksPartsAndAddsTheBias) {
  check({.parts = {136, 24, 24}, .columns = 200, .has_bias = true}, kEveryRowCount);
}

TEST_P(LinearTest, GatesWithSwiGlu) {
  check({.parts = {168, 168}, .columns = 104, .activation = ActivationFn::kSwiGlu}, kEveryRowCount);
  check({.parts = {8, 8}, .columns = 72, .has_bias = true, .activation = ActivationFn::kSwiGlu},
        kSomeRowCounts);
}

TEST_P(LinearTest, SwiGluSurvivesGatesWhoseExponentialOverflows) {
  check({.parts = {64, 64}, .columns = 64, .activation = ActivationFn::kSwiGlu, .gain = 50},
        kSomeRowCounts);
}

TEST_P(LinearTest, ClampsTheGateAndTheUpValue) {
  LayerShape shape = {.parts = {168, 168},
                      .columns = 104,
                      .activation = ActivationFn::kSwiGlu,
                      .gating = kTightGating};
  check(shape, kEveryRowCount);
  shape.columns = 4104;
  shape.has_bias = true;
  check(shape, {1, 9, 65});
  shape.columns = 64;
  shape.gating = kRealGating;
  shape.gain = 50;
  check(shape, kSomeRowCounts);
}

TEST_P(LinearTest, GatesWithGelu) {
  LayerShape shape = {.parts = {168, 168},
                      .columns = 104,
                      .activation = ActivationFn::kSwiGlu,
                      .gating = kGeluGating};
  check(shape, kEveryRowCount);
  shape.gain = 50;
  check(shape, kSomeRowCounts);
}

TEST_P(LinearTest, AClampedGateGivesKnownValuesAndKeepsNan) {
  // Each gate is the input's first column, and each up value its second. The bias spoils the first
  // gate and the second up value.
  constexpr int kWidth = 8;
  constexpr int kRows = 2 * kWidth;
  HostMatrix values(kRows, kWidth);
  for (int row = 0; row < kRows; ++row) values.row(row)[row / kWidth] = 1;
  std::vector<float> bias(kRows);
  bias[0] = bias[kWidth + 1] = std::numeric_limits<float>::quiet_NaN();
  const auto weight = bench().ops().pack_weight(
      bench().stream(), {.parts = {{values.row(0), DType::kFloat32, kWidth},
                                   {values.row(kWidth), DType::kFloat32, kWidth}},
                         .columns = kWidth,
                         .bias = bias,
                         .activation = ActivationFn::kSwiGlu,
                         .gating = kRealGating,
                         .type = bench().type()});
  const DType type = bench().activation_type();
  for (const int rows : {2, 700}) {
    HostMatrix input(rows, kWidth);
    std::ranges::copy(std::vector<float>{1, 2}, input.row(0));
    std::ranges::copy(std::vector<float>{10, -9}, input.row(1));
    const HostMatrix output = multiply(context_for(*weight, rows), *weight, input, type);
    for (int row = 0; const double expected : {2.537387, -41.999719}) {
      EXPECT_TRUE(std::isnan(output.row(row)[0]));
      EXPECT_TRUE(std::isnan(output.row(row)[1]));
      EXPECT_NEAR(output.row(row++)[2], expected, 4 * rounding_error(type, expected) + 1e-6);
    }
  }
}

TEST_P(LinearTest, GivesFloat32LogitsForAnyVocabulary) {
  check({.parts = {1003}, .columns = 72, .gives_float32 = true}, kEveryRowCount);
  check({.parts = {50257}, .columns = 16, .gives_float32 = true}, {1, 17});
  check({.parts = {3}, .columns = 4096, .gives_float32 = true}, kSomeRowCounts);
}

TEST_P(LinearTest, GivesARoutersLogits) {
  check({.parts = {8}, .columns = 8192, .gives_float32 = true}, {1, 2, 64, 65});
  check({.parts = {8}, .columns = 8200, .gives_float32 = true}, {1});
  check({.parts = {128}, .columns = 200, .gives_float32 = true}, {1, 4, 5});
}

TEST_P(LinearTest, ConvertsEachPartToTheTypeThatIsKept) {
  check({.parts = {40, 16, 24},
         .columns = 328,
         .source_types = {DType::kFloat32, DType::kFloat16, DType::kBFloat16}},
        kSomeRowCounts);
}

TEST_P(LinearTest, ANanRowDoesNotSpread) {
  const Layer layer = make_layer({.parts = {72}, .columns = 1032});
  const Context context = context_for(*layer.weight, std::ranges::max(kSomeRowCounts) + 1);
  for (const int clean_rows : kSomeRowCounts) {
    const int bad_row = (clean_rows + 1) / 2;
    const DType type = bench().activation_type();
    HostMatrix input = random().matrix(clean_rows + 1, layer.values.columns, type);
    std::fill_n(input.row(bad_row), input.columns, std::numeric_limits<float>::quiet_NaN());
    const HostMatrix output = multiply(context, *layer.weight, input, type);
    compare(layer, input, output, bad_row);
    EXPECT_EQ(count_finite(std::span(output.row(bad_row), output.columns)), 0);
  }
}

TEST_P(LinearTest, RandomWeightsAreUniformAndFollowTheirSeed) {
  constexpr float kBound = 0.25F;
  const HostMatrix weight = random_weight(7, kBound);
  const std::vector<float>& values = weight.values;
  const double count = values.size();
  EXPECT_LE(std::ranges::max(values), kBound);
  EXPECT_GE(std::ranges::min(values), -kBound);
  // Both statistics have a standard deviation below this, in units of the bound.
  const double deviation = 0.6 / std::sqrt(count);
  const double squares = std::inner_product(values.begin(), values.end(), values.begin(), 0.0);
  EXPECT_NEAR(std::accumulate(values.begin(), values.end(), 0.0) / count / kBound, 0,
              5 * deviation);
  EXPECT_NEAR(squares / count / kBound / kBound, 1.0 / 3, 5 * deviation);

  const std::int64_t half = weight.columns / 2;
  EXPECT_FALSE(std::equal(weight.row(0), weight.row(0) + half, weight.row(0) + half))
      << "the two parts are alike";
  EXPECT_TRUE(random_weight(7, kBound).values == values);
  EXPECT_FALSE(random_weight(8, kBound).values == values);
}

SAILFIN_ON_ALL_BACKENDS(LinearTest);

}  // namespace
}  // namespace sailfin::harness
