#include <cmath>

#include "backends/harness.h"

namespace sailfin::harness {
namespace {

class ConvolveBlocksTest : public OpTest {
 protected:
  /// The deltas are the second half of their matrix.
  void check(int blocks, int block_rows, int width, int taps, int group_size) {
    const DType type = bench().activation_type();
    const int rows = blocks * block_rows;
    const int groups = width / group_size;
    const int half = taps * groups;
    const HostMatrix input = random().matrix(rows, width, type);
    const HostMatrix base = random().matrix(taps, width, DType::kFloat32);
    const HostMatrix deltas = random().matrix(rows, half + half, type);
    const ConvolveBlocksArgs args = {.input = bench().upload(input, type),
                                     .block_rows = block_rows,
                                     .taps = taps,
                                     .group_size = group_size,
                                     .base = bench().upload(base.values),
                                     .deltas = {bench().upload(deltas, type), half, half},
                                     .output = bench().poisoned(rows, width, type)};
    bench().ops().convolve_blocks(bench().context(), args);

    const HostMatrix actual = bench().download(args.output);
    Comparison comparison;
    for (int row = 0; row < rows; ++row) {
      const int first = std::max(row / block_rows * block_rows, row - taps + 1);
      for (int i = 0; i < width; ++i) {
        double sum = 0;
        for (int source = first; source <= row; ++source) {
          const int tap = row - source;
          const double delta = deltas.row(row)[half + tap * groups + i / group_size];
          sum += (base.row(tap)[i] + delta) * input.row(source)[i];
        }
        comparison.check(actual, row, i,
                         {sum, rounding_error(type, sum) + summation_error(taps + 1, 2.0 * taps)});
      }
    }
  }
};

TEST_P(ConvolveBlocksTest, FiltersEachBlockOnItsOwn) {
  check(1, 8, 4096, 2, 16);
  check(5, 3, 264, 4, 8);
  check(7, 1, 8, 2, 1);
}

SAILFIN_ON_ALL_BACKENDS(ConvolveBlocksTest);

}  // namespace
}  // namespace sailfin::harness
