#include <algorithm>
#include <cmath>

#include "backends/test_mesh.h"

namespace sailfin::harness {
namespace {

constexpr int kBlock = 32;
constexpr int kRows = 21;
/// The last block of a row is short.
constexpr int kWidth = 1096;
constexpr Codec kQuantizers[] = {Codec::kFp8, Codec::kInt6, Codec::kInt4};

/// What encoding does to a value, by the formats' definitions.
struct Rounding {
  Codec codec;
  /// Of the scales, or of plain values.
  DType type;

  /// The distance between the codes around `value`, in a block whose largest magnitude is `peak`.
  double step(double value, double peak) const {
    if (codec == Codec::kPlain) return 0;
    if (codec != Codec::kFp8) return peak / (codec == Codec::kInt6 ? 32 : 8);
    const double scale = peak / kLargestFloat8;
    return std::ldexp(scale, std::max(std::ilogb(value / scale), -6) - 3);
  }

  double worst_error(double value, double peak) const {
    if (codec == Codec::kPlain) return rounding_error(type, value);
    const double of_scale = 2 * unit_roundoff(type) * peak + kLargestFloat8 * smallest_step(type);
    // Integers end a whole step short of the peak's opposite.
    if (codec != Codec::kFp8) return step(value, peak) + of_scale;
    return std::abs(value) / 16 + step(0, peak) / 2 + of_scale;
  }
};

/// The exact sum of a block, and how far encoding has moved each value.
struct BlockSum {
  explicit BlockSum(int length) : values(length), bounds(length), variances(length) {}

  /// `addend` was encoded, with errors of at most `inherited` in it already.
  void add_errors(const Rounding& rounding, const std::vector<double>& addend,
                  const std::vector<double>& inherited) {
    double peak = 0;
    double most = 0;
    for (std::size_t i = 0; i < addend.size(); ++i) {
      peak = std::max(peak, std::abs(addend[i]));
      most = std::max(most, std::abs(addend[i]) + inherited[i]);
    }
    for (std::size_t i = 0; i < addend.size(); ++i) {
      bounds[i] += rounding.worst_error(std::abs(addend[i]) + inherited[i], most);
      variances[i] += std::pow(rounding.step(addend[i], peak), 2) / 12;
    }
  }

  std::vector<double> values;
  std::vector<double> bounds;
  std::vector<double> variances;
};

BlockSum sum_block(const Rounding& rounding, const SumCall& call, int row, int first) {
  const int length = std::min(kBlock, kWidth - first);
  BlockSum sum(length);
  for (const HostMatrix& partial : call.partials) {
    const std::vector<double> addend(partial.row(row) + first, partial.row(row) + first + length);
    for (int i = 0; i < length; ++i) sum.values[i] += addend[i];
    sum.add_errors(rounding, addend, std::vector<double>(length));
  }
  sum.add_errors(rounding, sum.values, std::vector(sum.bounds));
  return sum;
}

class GroupCompressionTest : public MeshTest {
 protected:
  static TestMesh connect_with(int ranks, const Compression& compression) {
    MeshOptions options = options_for({1, ranks});
    options.compression = compression;
    return connect(options);
  }

  /// Adjacent blocks differ in size, so that a scale that served the wrong values would show.
  SumCall run_sum(TestMesh& mesh, int rows, bool is_exact = false) {
    std::vector<HostMatrix> partials = random_partials(mesh, rows, kWidth);
    for (HostMatrix& partial : partials) {
      for (int row = 0; row < rows; ++row) {
        for (int i = 0; i < kWidth; ++i) partial.row(row)[i] *= 1 << (row + i / kBlock) % 3 * 4;
      }
    }
    return run_sum(mesh, std::move(partials), is_exact);
  }

  SumCall run_sum(TestMesh& mesh, std::vector<HostMatrix> partials, bool is_exact = false) {
    SumCall call = upload_sum(mesh, std::move(partials), 0);
    mesh.run([&](TestRank& rank) {
      rank.mesh->tp_group()->add_norm(rank.context(), call.args[rank.index], is_exact);
    });
    return call;
  }

  /// No value is beyond the worst case, and a quantizer's mean error is that of its steps.
  void expect_lossy_sum(TestMesh& mesh, const SumCall& call) {
    const Compression& compression = mesh.options.compression;
    const bool is_half = bench().type() == DType::kFloat16 ||
                         (bench().type() == DType::kBFloat16 && compression.casts_to_float16);
    const Rounding rounding = {compression.codec, is_half ? DType::kFloat16 : DType::kBFloat16};
    const HostMatrix actual = download_sum(mesh, call, 0);
    Comparison comparison;
    double squares = 0;
    for (int row = 0; row < actual.rows; ++row) {
      for (int first = 0; first < kWidth; first += kBlock) {
        const BlockSum sum = sum_block(rounding, call, row, first);
        for (int i = 0; i < std::ssize(sum.values); ++i) {
          const double last_rounding =
              rounding_error(bench().activation_type(), std::abs(sum.values[i]) + sum.bounds[i]);
          comparison.check(actual, row, first + i, {sum.values[i], sum.bounds[i] + last_rounding});
          squares += std::pow(actual.row(row)[first + i] - sum.values[i], 2) / sum.variances[i];
        }
      }
    }
    if (compression.codec == Codec::kPlain) return;
    EXPECT_NEAR(std::sqrt(squares / actual.values.size()), 1, 0.25);
  }
};

TEST_P(GroupCompressionTest, EachCodecLosesWhatItsStepsDo) {
  if (spans_hosts()) GTEST_SKIP() << "nothing is compressed between hosts";
  for (const int ranks : {2, 3, 4, 8}) {
    for (const Codec codec : {Codec::kPlain, Codec::kFp8, Codec::kInt6, Codec::kInt4}) {
      SCOPED_TRACE(::testing::Message() << ranks << " ranks, codec " << static_cast<int>(codec));
      TestMesh mesh =
          connect_with(ranks, {.codec = codec, .casts_to_float16 = ranks != 3, .min_bytes = 0});
      for (const int rows : {1, kRows}) expect_lossy_sum(mesh, run_sum(mesh, rows));
    }
  }
}

TEST_P(GroupCompressionTest, IntegersFollowThePublishedExample) {
  if (spans_hosts()) GTEST_SKIP() << "nothing is compressed between hosts";
  TestMesh mesh = connect_with(2, {.codec = Codec::kInt4, .min_bytes = 0});
  std::vector partials(2, HostMatrix(1, std::int64_t{2} * kBlock));
  std::vector<float> expected = partials[0].values;
  std::ranges::copy(std::vector{4.F, 1.1875F, -3.96875F}, partials[1].row(0));
  std::ranges::copy(std::vector{4.F, 1.F, -3.5F}, expected.begin());
  EXPECT_EQ(download_sum(mesh, run_sum(mesh, partials), 0).values, expected);
}

TEST_P(GroupCompressionTest, AnExactSumLosesNothing) {
  for (const Codec codec : kQuantizers) {
    TestMesh mesh = connect_with(2, {.codec = codec, .min_bytes = 0});
    // Between hosts, all sums are.
    expect_exact_sum(mesh, run_sum(mesh, kRows, !spans_hosts()));
  }
}

TEST_P(GroupCompressionTest, OnlySizesWithinTheLimitsAreCompressed) {
  if (spans_hosts()) GTEST_SKIP() << "nothing is compressed between hosts";
  constexpr std::size_t kRowBytes = std::size_t{2} * kWidth;
  TestMesh mesh = connect_with(
      4, {.codec = Codec::kInt4, .min_bytes = 5 * kRowBytes, .max_bytes = 9 * kRowBytes});
  for (const int rows : {4, 10}) expect_exact_sum(mesh, run_sum(mesh, rows));
  for (const int rows : {5, 9}) expect_lossy_sum(mesh, run_sum(mesh, rows));
}

TEST_P(GroupCompressionTest, TheCastToFloat16Saturates) {
  if (bench().type() != DType::kBFloat16) GTEST_SKIP() << "only bfloat16 is cast";
  constexpr float kHuge = 0x1p20F;
  for (const Codec codec : {Codec::kPlain, Codec::kFp8, Codec::kInt6, Codec::kInt4}) {
    for (const bool is_cast : {false, true}) {
      TestMesh mesh = connect_with(2, {codec, is_cast, 0});
      std::vector partials(2, HostMatrix(2, kBlock));
      for (HostMatrix& partial : partials) partial.row(0)[3] = -(partial.row(1)[5] = kHuge);
      const HostMatrix sum = download_sum(mesh, run_sum(mesh, partials), 0);
      const float expected = is_cast ? 65504 : 2 * kHuge;
      const double tolerance = 3 * rounding_error(DType::kBFloat16, expected);
      EXPECT_NEAR(sum.row(0)[3], -expected, tolerance) << static_cast<int>(codec);
      EXPECT_NEAR(sum.row(1)[5], expected, tolerance) << static_cast<int>(codec);
    }
  }
}

TEST_P(GroupCompressionTest, NanStaysInItsRowAndIsNotLost) {
  for (const Codec codec : kQuantizers) {
    TestMesh mesh = connect_with(2, {.codec = codec, .min_bytes = 0});
    std::vector<HostMatrix> partials = random_partials(mesh, 3, 40);
    partials[1].row(1)[37] = NAN;
    const HostMatrix output =
        mesh[0].bench->download(run_sum(mesh, partials).args[0].output.matrix());
    for (int row = 0; row < 3; ++row) {
      EXPECT_EQ(count_finite({output.row(row), 40}), row == 1 ? 0 : 40) << static_cast<int>(codec);
    }
  }
}

SAILFIN_ON_ALL_TRANSPORTS(GroupCompressionTest);

}  // namespace
}  // namespace sailfin::harness
