#include <cmath>

#include "backends/harness.h"

namespace sailfin::harness {
namespace {

struct NormCase {
  int rows = 5;
  int width = 576;
  bool has_partial = true;
  float bound = 1;
  float epsilon = 1e-5F;
};

class AddNormTest : public OpTest {
 protected:
  void check(const NormCase& test) {
    SCOPED_TRACE(::testing::Message() << test.rows << " x " << test.width);
    const DType type = bench().activation_type();
    const HostMatrix residual = random().matrix(test.rows, test.width, type, test.bound);
    const HostMatrix partial =
        random().matrix(test.rows, test.width, type, test.has_partial ? test.bound : 0);
    const HostMatrix scale = random().matrix(1, test.width, DType::kFloat32, 2);

    const AddNormArgs args = {
        .partial = test.has_partial ? bench().upload(partial, type) : Matrix(),
        .residual = bench().upload(residual, type),
        .norm = {bench().upload(scale.values), test.epsilon},
        .output = bench().poisoned(test.rows, test.width, type)};
    bench().ops().add_norm(bench().context({.limits = {test.rows, 1}, .widest_layer = test.width}),
                           args);

    const HostMatrix sums = bench().download(args.residual);
    const HostMatrix output = bench().download(args.output.matrix());
    // The sum may be rounded before the norm, which moves both it and the mean square.
    const double relative_error = 3 * unit_roundoff(type) + summation_error(test.width, 1);
    Comparison sum_comparison;
    Comparison output_comparison;
    for (int row = 0; row < test.rows; ++row) {
      const auto sum = [&](int i) { return double{residual.row(row)[i]} + partial.row(row)[i]; };
      double squares = 0;
      for (int i = 0; i < test.width; ++i) squares += sum(i) * sum(i);
      const double factor = 1 / std::sqrt(squares / test.width + test.epsilon);
      for (int i = 0; i < test.width; ++i) {
        sum_comparison.check(sums, row, i,
                             {sum(i), test.has_partial ? rounding_error(type, sum(i)) : 0});
        const double value = sum(i) * factor * scale.values[i];
        output_comparison.check(output, row, i,
                                {value, relative_error * std::abs(value) + smallest_step(type)});
      }
    }
  }
};

TEST_P(AddNormTest, AddsThenNormalizesAtEveryWidth) {
  for (const int width : {8, 64, 72, 576, 1000, 4096, 5120, 8200, 16384}) check({.width = width});
}

TEST_P(AddNormTest, TakesOddWidths) {
  if (!bench().takes_any_shape()) GTEST_SKIP() << "widths are multiples of 8 on this device";
  for (const int width : {1, 15, 17, 99}) check({.width = width});
}

TEST_P(AddNormTest, TakesAnyNumberOfRows) {
  for (const int rows : {1, 2, 33, 701}) check({.rows = rows, .width = 136});
}

TEST_P(AddNormTest, LeavesTheResidualWithoutAPartial) {
  for (const int width : {72, 4096}) check({.width = width, .has_partial = false});
}

TEST_P(AddNormTest, SquaresBeyondTheRangeOfFloat16) { check({.bound = 20'000}); }

TEST_P(AddNormTest, EpsilonDampsSmallRowsAndKeepsZerosFinite) {
  check({.bound = 0.01F, .epsilon = 1e-3F});
  check({.bound = 0});
}

SAILFIN_ON_ALL_BACKENDS(AddNormTest);

}  // namespace
}  // namespace sailfin::harness
