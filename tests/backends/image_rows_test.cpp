// The tests of whole models hold these ops against transformers. These see to their bounds, and to
// the GPU's division of a row among threads.

#include <algorithm>
#include <cmath>
#include <utility>
#include <vector>

#include "backends/harness.h"

namespace sailfin::harness {
namespace {

constexpr int kWidth = 328;
constexpr PatchGrid kGrid = {.rows = 4, .columns = 6, .merge = 2};
constexpr int kPatches = kGrid.rows * kGrid.columns;

/// The row of the patch at that place in kGrid.
int patch_at(int y, int x) { return (y / 2 * 3 + x / 2) * 4 + y % 2 * 2 + x % 2; }

class ImageRowsTest : public OpTest {
 protected:
  DType type() { return bench().activation_type(); }

  /// `expected(row, column)` is a sum of a few terms, none of them above 8.
  template <typename Expect>
  void check(const Matrix& matrix, const Expect& expected) {
    const HostMatrix actual = bench().download(matrix);
    Comparison comparison;
    for (int row = 0; row < actual.rows; ++row) {
      for (int column = 0; column < actual.columns; ++column) {
        const double value = expected(row, column);
        comparison.check(actual, row, column,
                         {value, rounding_error(matrix.type, value) + summation_error(9, 8)});
      }
    }
  }
};

TEST_P(ImageRowsTest, CutsPatchesInEitherOrder) {
  constexpr int kSide = 7;
  constexpr int kArea = kSide * kSide;
  std::vector<std::uint8_t> pixels(std::size_t{3} * kPatches * kArea);
  for (std::uint8_t& byte : pixels) byte = random().bits();
  for (const int frames : {0, 2}) {
    const CutPatchesArgs args = {.pixels = bench().upload(pixels),
                                 .grid = kGrid,
                                 .side = kSide,
                                 .frames = frames,
                                 .gains = {0.01F, 0.02F, 0.03F},
                                 .offsets = {-1, -2, -3},
                                 .output = bench().poisoned(kPatches, 296, type())};
    bench().ops().cut_patches(bench().context(), args);
    HostMatrix expected(kPatches, args.output.columns);
    for (int i = 0; i < std::ssize(pixels); ++i) {
      const int channel = i % 3;
      const int x = i / 3 % (kGrid.columns * kSide);
      const int y = i / 3 / (kGrid.columns * kSide);
      const int inner = y % kSide * kSide + x % kSide;
      float* const patch = expected.row(patch_at(y / kSide, x / kSide));
      const float value =
          static_cast<float>(pixels[i]) * args.gains[channel] + args.offsets[channel];
      if (frames == 0) patch[3 * inner + channel] = value;
      for (int frame = 0; frame < frames; ++frame) {
        patch[(channel * frames + frame) * kArea + inner] = value;
      }
    }
    check(args.output, [&](int row, int column) { return expected.row(row)[column]; });
  }
}

TEST_P(ImageRowsTest, PlacesPatches) {
  constexpr int kSide = 7;
  std::vector<std::pair<int, int>> places(kPatches);
  for (int i = 0; i < kPatches; ++i) places[patch_at(i / 6, i % 6)] = {i / 6, i % 6};
  // A table that is linear in both indices stays so when it is stretched.
  const HostMatrix slopes = random().matrix(2, kWidth, DType::kFloat32, 0.25F);
  const auto entry = [&](double outer, double inner, int column) {
    return outer * slopes.row(0)[column] + inner * slopes.row(1)[column];
  };
  std::vector<float> table(std::size_t{kSide} * kSide * kWidth);
  for (int i = 0; i < std::ssize(table); ++i) {
    const int place = i / kWidth;
    const int outer = place / kSide;
    table[i] = static_cast<float>(entry(outer, place % kSide, i % kWidth));
  }
  const HostMatrix frequencies = random().matrix(36, 2, DType::kFloat32);
  for (const PlaceTable kind : {PlaceTable::kSquare, PlaceTable::kAxes}) {
    const HostMatrix states = random().matrix(kPatches, kWidth, type());
    const PlacePatchesArgs args = {.grid = kGrid,
                                   .kind = kind,
                                   .table = bench().upload(table),
                                   .side = kSide,
                                   .states = bench().upload(states, type()),
                                   .frequencies = bench().upload(frequencies.values),
                                   .rotations = bench().poisoned(kPatches, 72, DType::kFloat32)};
    bench().ops().place_patches(bench().context(), args);
    check(args.states, [&](int row, int column) {
      const auto [y, x] = places[row];
      return states.row(row)[column] + (kind == PlaceTable::kSquare
                                            ? entry(y * 6.0 / 3, x * 6.0 / 5, column)
                                            : entry(0, x, column) + entry(1, y, column));
    });
    check(args.rotations, [&](int row, int column) {
      const float* const speeds = frequencies.row(column % 36);
      const double angle =
          places[row].first * double{speeds[0]} + places[row].second * double{speeds[1]};
      return column < 36 ? std::cos(angle) : std::sin(angle);
    });
  }
}

TEST_P(ImageRowsTest, PoolsPatches) {
  const HostMatrix input = random().matrix(45, kWidth, type());
  const HostMatrix bias = random().matrix(1, kWidth, DType::kFloat32);
  const HostMatrix scale = random().matrix(1, kWidth, DType::kFloat32);
  const Matrix output = bench().poisoned(5, kWidth, type());
  bench().ops().pool_patches(bench().context(),
                             {bench().upload(input, type()), bench().upload(bias.values),
                              bench().upload(scale.values), output});
  check(output, [&](int row, int column) {
    double sum = 0;
    for (int i = 0; i < 9; ++i) sum += input.row(9 * row + i)[column];
    return (sum / 9 - bias.values[column]) * scale.values[column];
  });
}

TEST_P(ImageRowsTest, ClampsIntoSomeColumns) {
  const HostMatrix input = random().matrix(5, kWidth, type());
  const HostMatrix before = random().matrix(5, kWidth + 24, type());
  const float* const bounds = bench().upload(std::vector{-0.3F, 0.6F});
  const Matrix output = bench().upload(before, type());
  bench().ops().clamp_values(bench().context(),
                             {bench().upload(input, type()), bounds, bounds + 1, output, 8});
  check(output, [&](int row, int column) {
    const bool is_written = column >= 8 && column < 8 + kWidth;
    return is_written ? std::clamp(input.row(row)[column - 8], -0.3F, 0.6F)
                      : before.row(row)[column];
  });
}

TEST_P(ImageRowsTest, PutsOnlyTheRowsThatTheOutputHas) {
  const HostMatrix input = random().matrix(9, kWidth, type());
  const HostMatrix before = random().matrix(4, kWidth, type());
  for (const auto& [has_input, adds] : {std::pair(true, false), {true, true}, {false, false}}) {
    const PutRowsArgs args = {.input = has_input ? bench().upload(input, type()) : Matrix(),
                              .sources = bench().upload<std::int32_t>({0, 8, 5, 1}),
                              .targets = bench().upload<std::int32_t>({9, 10, 13, 14}),
                              .count = 4,
                              .first_target = 10,
                              .adds = adds,
                              .output = bench().upload(before, type())};
    bench().ops().put_rows(bench().context(), args);
    check(args.output, [&](int row, int column) -> double {
      if (row % 3 != 0) return before.row(row)[column];
      const double put = args.input.data == nullptr ? 0 : input.row(row == 0 ? 8 : 5)[column];
      return put + (args.adds ? before.row(row)[column] : 0);
    });
  }
}

TEST_P(ImageRowsTest, MixesTheAxesOfSomeRows) {
  constexpr int kPositions = 6;
  const HostMatrix table = random().matrix(kPositions + 3, 16, DType::kFloat32);
  const MixAxesArgs args = {.entries = bench().upload<AxisPositions>({{1, {2, 3, 5}}}),
                            .count = 1,
                            .sections = {5, 2, 1},
                            .rotations = bench().upload(table, DType::kFloat32),
                            .first_spare = kPositions,
                            .rope_positions = bench().upload<std::int32_t>({1, 2, 3})};
  bench().ops().mix_axes(bench().context(), args);
  EXPECT_EQ(bench().download(args.rope_positions, 3), (std::vector{1, kPositions + 1, 3}));
  const std::vector sources = {2, 3, 5, 2, 3, 2, 2, 2};
  check(args.rotations, [&](int row, int column) {
    return table.row(row == kPositions + 1 ? sources[column % 8] : row)[column];
  });
}

SAILFIN_ON_ALL_BACKENDS(ImageRowsTest);

}  // namespace
}  // namespace sailfin::harness
