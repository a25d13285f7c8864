#include <cmath>

#include "backends/harness.h"

namespace sailfin::harness {
namespace {

class JoinRowsTest : public OpTest {
 protected:
  /// Each part leaves out the first columns of its matrix, and every other one has a norm.
  void check(int rows, const std::vector<int>& widths) {
    constexpr int kSkipped = 8;
    constexpr float kEpsilon = 0.01F;
    const DType type = bench().activation_type();
    std::vector<std::vector<Expected>> expected(rows);
    JoinRowsArgs args;
    for (const int width : widths) {
      const HostMatrix input = random().matrix(rows, kSkipped + width, type, 3);
      const HostMatrix scale = random().matrix(1, width, DType::kFloat32);
      const bool has_norm = args.count % 2 == 0;
      args.add({bench().upload(input, type), kSkipped, width},
               has_norm ? RmsNorm{bench().upload(scale.values), kEpsilon} : RmsNorm());
      for (int row = 0; row < rows; ++row) {
        const std::span values(input.row(row) + kSkipped, width);
        double squares = 0;
        for (const double value : values) squares += value * value;
        for (int i = 0; i < width; ++i) {
          const double normed = values[i] * scale.values[i] / std::sqrt(squares / width + kEpsilon);
          const double error = rounding_error(type, normed) + summation_error(width, 6);
          expected[row].push_back(has_norm ? Expected{normed, error} : Expected{values[i]});
        }
      }
    }
    args.output = bench().poisoned(rows, std::ssize(expected.front()), type);
    bench().ops().join_rows(bench().context(), args);

    const HostMatrix actual = bench().download(args.output);
    Comparison comparison;
    for (int row = 0; row < rows; ++row) {
      for (int i = 0; i < actual.columns; ++i) comparison.check(actual, row, i, expected[row][i]);
    }
  }
};

TEST_P(JoinRowsTest, SetsPartsSideBySide) {
  check(1, {24'576});
  check(70, {136, 8, 4104});
  check(3, std::vector(kMostJoinedParts, 72));
  if (bench().takes_any_shape()) check(2, {13, 5});
}

SAILFIN_ON_ALL_BACKENDS(JoinRowsTest);

}  // namespace
}  // namespace sailfin::harness
