#include <cmath>
#include <numbers>

#include "backends/harness.h"

namespace sailfin::harness {
namespace {

class ElementwiseTest : public OpTest {};

TEST_P(ElementwiseTest, GeluGatesASliceOfValues) {
  constexpr int kRows = 7;
  constexpr int kSkipped = 16;
  const DType type = bench().activation_type();
  for (const int width : {8, 256, 2056}) {
    const HostMatrix gates = random().matrix(kRows, width, type, 6);
    const HostMatrix values = random().matrix(kRows, kSkipped + width + 8, type, 3);
    const GateValuesArgs args = {
        bench().upload(gates, type), {bench().upload(values, type), kSkipped, width}, kGeluGating};
    bench().ops().gate_values(bench().context(), args);

    const HostMatrix actual = bench().download(args.gates);
    Comparison comparison;
    for (int row = 0; row < kRows; ++row) {
      for (int i = 0; i < width; ++i) {
        const double x = gates.row(row)[i];
        const double inner = std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x);
        const double value = x / 2 * (1 + std::tanh(inner)) * values.row(row)[kSkipped + i];
        // The exponent is up to 25, and is rounded a few times.
        const double error = 100 * unit_roundoff(DType::kFloat32) * std::abs(value) + 1e-14;
        comparison.check(actual, row, i, {value, rounding_error(type, value) + error});
      }
    }
  }
}

TEST_P(ElementwiseTest, CapsLogitsAndKeepsNan) {
  constexpr float kCap = 30;
  for (const int width : {2, 1003, 5000}) {
    HostMatrix logits = random().matrix(3, width, DType::kFloat32, 100);
    logits.values.back() = NAN;
    const Matrix matrix = bench().upload(logits, DType::kFloat32);
    bench().ops().cap_logits(bench().context(), {matrix, kCap});

    const HostMatrix actual = bench().download(matrix);
    EXPECT_TRUE(std::isnan(actual.values.back()));
    Comparison comparison;
    for (int i = 0; i + 1 < 3 * width; ++i) {
      const double value = kCap * std::tanh(double{logits.values[i]} / kCap);
      comparison.check(actual, i / width, i % width,
                       {value, 8 * rounding_error(DType::kFloat32, value)});
    }
  }
}

SAILFIN_ON_ALL_BACKENDS(ElementwiseTest);

}  // namespace
}  // namespace sailfin::harness
