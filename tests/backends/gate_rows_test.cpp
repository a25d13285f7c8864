#include <cmath>

#include "backends/harness.h"

namespace sailfin::harness {
namespace {

class GateRowsTest : public OpTest {
 protected:
  void check(int rows, int input_width, int width) {
    SCOPED_TRACE(::testing::Message() << rows << " rows of " << input_width << " and " << width);
    const DType type = bench().activation_type();
    const HostMatrix input = random().matrix(rows, input_width, type);
    const HostMatrix weight = random().matrix(1, input_width, DType::kFloat32,
                                              8 / std::sqrt(static_cast<float>(input_width)));
    const HostMatrix values = random().matrix(rows, width, type);
    const Matrix gated = bench().upload(values, type);
    bench().ops().gate_rows(bench().context(),
                            {bench().upload(input, type), bench().upload(weight.values), gated});

    const HostMatrix actual = bench().download(gated);
    Comparison comparison;
    for (int row = 0; row < rows; ++row) {
      double logit = 0;
      double magnitude = 0;
      for (int i = 0; i < input_width; ++i) {
        const double term = double{input.row(row)[i]} * weight.values[i];
        logit += term;
        magnitude += std::abs(term);
      }
      for (int i = 0; i < width; ++i) {
        const double value = values.row(row)[i] / (1 + std::exp(-logit));
        const double error = summation_error(input_width, magnitude + 1) * std::abs(value);
        comparison.check(actual, row, i, {value, error + rounding_error(type, value)});
      }
    }
  }
};

TEST_P(GateRowsTest, ScalesEachRowByItsOwnGate) {
  check(1, 8, 8);
  check(37, 2048, 2048);
  check(3, 5128, 72);
  check(3, 72, 5128);
  if (bench().takes_any_shape()) check(5, 13, 7);
}

SAILFIN_ON_ALL_BACKENDS(GateRowsTest);

}  // namespace
}  // namespace sailfin::harness
