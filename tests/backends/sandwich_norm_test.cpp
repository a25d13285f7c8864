#include <cmath>

#include "backends/quantized_forms.h"
#include "backends/quantized_layer.h"

namespace sailfin::harness {
namespace {

// Large enough to show if it is left out.
constexpr float kEpsilon = 0.05F;

struct SandwichCase {
  int rows = 5;
  int width = 576;
  float residual_scale = 1;
  bool has_side = false;
  bool has_output = true;
  int extras = 0;
};

using Row = std::vector<double>;

Row row_of(const HostMatrix& matrix, int row) { return {matrix.row(row), matrix.row(row + 1)}; }

Row normed(Row values, const HostMatrix& scale) {
  double squares = 0;
  for (const double value : values) squares += value * value;
  const double factor = 1 / std::sqrt(squares / std::ssize(values) + kEpsilon);
  for (std::size_t i = 0; i < values.size(); ++i) values[i] *= factor * scale.values[i];
  return values;
}

Row sum_of(Row values, const Row& others) {
  for (std::size_t i = 0; i < values.size(); ++i) values[i] += others[i];
  return values;
}

class SandwichNormTest : public QuantizedTest {
 protected:
  void check(const SandwichCase& test) {
    SCOPED_TRACE(::testing::Message() << test.rows << " x " << test.width);
    const DType type = bench().activation_type();
    const auto rows = [&](float bound) {
      return random().matrix(test.rows, test.width, type, bound);
    };
    const HostMatrix residual = rows(3);
    const HostMatrix partial = rows(20'000);
    const HostMatrix side = rows(0.5F);
    enum { kTerm, kBranch, kSide, kOutput, kNorms = kOutput + 1 + SandwichNormArgs::kMostExtras };
    std::vector<HostMatrix> scales(kNorms);
    for (HostMatrix& scale : scales) scale = random().matrix(1, test.width, DType::kFloat32, 2);
    const auto norm = [&](int index) {
      return RmsNorm{bench().upload(scales[index].values), kEpsilon};
    };
    const auto output = [&] { return bench().poisoned(test.rows, test.width, type); };

    SandwichNormArgs args = {
        .main = {bench().upload(partial, type), bench().upload(residual, type),
                 test.has_output ? norm(kOutput) : RmsNorm(),
                 test.has_output ? output() : Matrix()},
        .term_norm = norm(kTerm),
        .residual_scale =
            test.residual_scale == 1 ? nullptr : bench().upload(std::vector{test.residual_scale}),
        .side = test.has_side ? bench().upload(side, type) : Matrix(),
        .branch_norm = norm(kBranch),
        .side_norm = norm(kSide)};
    for (int i = 0; i < test.extras; ++i) args.extras[i] = {norm(kOutput + 1 + i), output()};
    bench().ops().sandwich_norm(bench().context(), args);

    const HostMatrix sums = bench().download(args.main.residual);
    std::vector<HostMatrix> outputs;
    if (test.has_output) outputs.push_back(bench().download(args.main.output.matrix()));
    for (int i = 0; i < test.extras; ++i)
      outputs.push_back(bench().download(args.extras[i].output));
    // Of a value whose terms are up to about 8, after three norms in float32.
    const double norm_error = summation_error(test.width, 3 * 8);
    Comparison comparison;
    for (int row = 0; row < test.rows; ++row) {
      Row term = row_of(partial, row);
      if (test.has_side) {
        term = sum_of(normed(term, scales[kBranch]), normed(row_of(side, row), scales[kSide]));
      }
      const Row sum = sum_of(row_of(residual, row), normed(term, scales[kTerm]));
      for (int i = 0; i < test.width; ++i) {
        const double value = sum[i] * test.residual_scale;
        comparison.check(sums, row, i, {value, rounding_error(type, value) + norm_error});
      }
      // The outputs are those of the residual as it was stored.
      for (std::size_t index = 0; index < outputs.size(); ++index) {
        const Row expected = normed(row_of(sums, row), scales[kOutput + index]);
        for (int i = 0; i < test.width; ++i) {
          const double error = rounding_error(type, expected[i]) +
                               summation_error(test.width, std::abs(expected[i]));
          comparison.check(outputs[index], row, i, {expected[i], error});
        }
      }
    }
  }
};

TEST_P(SandwichNormTest, NormalizesBeforeAndAfterTheSumAtEveryWidth) {
  for (const int width : {8, 72, 256, 2816, 5376, 8192}) check({.width = width});
  check({.rows = 701, .width = 136, .residual_scale = 0.37F});
  if (bench().takes_any_shape()) check({.width = 17, .has_side = true, .extras = 2});
}

TEST_P(SandwichNormTest, JoinsTwoBranchesAndFeedsThree) {
  for (const int width : {72, 2816}) {
    check({.width = width, .residual_scale = 0.37F, .has_side = true});
    check({.width = width, .extras = 2});
  }
}

TEST_P(SandwichNormTest, NeedsNoOutput) { check({.width = 256, .has_output = false}); }

TEST_P(SandwichNormTest, QuantizesItsOutputAsAGemmWould) {
  // The skinny GEMM would not round a plain input.
  also_tune("skinny_mib=0");
  constexpr int kRows = 9;
  constexpr int kWidth = 384;
  const DType type = bench().activation_type();
  for (const Form& form : {kFp8ByChannelAndToken, kFp8ByTensorWithStaticInputs}) {
    form_ = form;
    const QuantizedLayer layer = make_layer({.parts = {64}, .columns = kWidth});
    const Context context = context_for(*layer.weight, kRows);
    const HostMatrix values = random().matrix(kRows, kWidth, type);
    const RmsNorm norm = {bench().upload(random().matrix(1, kWidth, DType::kFloat32).values), 0};
    const auto product = [&](const ActivationFormat& format) {
      const Activation input(bench().poisoned(kRows, kWidth, type), format);
      const Matrix output = bench().poisoned(kRows, layer.weight->outputs(), type);
      bench().ops().sandwich_norm(
          context,
          {{bench().upload(values, type), bench().upload(values, type), norm, input}, norm});
      bench().ops().linear(context, {input, layer.weight.get(), output});
      return bench().download(output).values;
    };
    EXPECT_TRUE(product(layer.weight->input_format()) == product({}));
  }
}

SAILFIN_ON_ALL_BACKENDS(SandwichNormTest);

}  // namespace
}  // namespace sailfin::harness
