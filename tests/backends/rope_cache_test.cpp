#include <algorithm>
#include <cmath>
#include <numbers>
#include <optional>

#include "backends/attention_runner.h"

namespace sailfin::harness {
namespace {

// Large enough to show if it is left out.
constexpr float kEpsilon = 0.05F;
constexpr int kPaddingRows = 3;
constexpr double kFloat8Step = 0x1p-3;
const std::vector<int> kLengths = {70, 1, 32, 17};
/// Two steps that write all the sequences.
const std::vector<std::vector<Chunk>> kSteps = {{{2, 0, 31}, {0, 0, 21}},
                                                {{0, 21, 70}, {1, 0, 1}, {2, 31, 32}, {3, 0, 17}}};

/// A head after the norm, if there is a `scale`, and the rotation.
std::vector<Expected> expected_head(std::span<const float> head, std::span<const float> scale,
                                    const float* rotation, DType type) {
  std::vector<double> x(head.begin(), head.end());
  if (!scale.empty()) {
    double squares = 0;
    for (const double value : x) squares += value * value;
    const double factor = 1 / std::sqrt(squares / x.size() + kEpsilon);
    for (std::size_t i = 0; i < x.size(); ++i) x[i] *= factor * scale[i];
  }
  // The normalized head may be rounded, and the result is.
  const double relative_error = 2 * unit_roundoff(type) + summation_error(x.size(), 1);
  const auto sum = [&](double first, double second) -> Expected {
    return {first + second,
            relative_error * (std::abs(first) + std::abs(second)) + smallest_step(type)};
  };
  const std::size_t half = x.size() / 2;
  std::vector<Expected> expected(x.size());
  for (std::size_t i = 0; i < half; ++i) {
    expected[i] = sum(x[i] * rotation[i], -x[half + i] * rotation[half + i]);
    expected[half + i] = sum(x[i] * rotation[half + i], x[half + i] * rotation[i]);
  }
  return expected;
}

class RopeCacheTest : public OpTest {
 protected:
  /// Queries are compared directly, and keys and values through attention.
  void check(const AttentionShape& shape, bool has_norms, std::optional<Fp8Scales> fp8 = {}) {
    SCOPED_TRACE(::testing::Message() << shape.query_heads << "/" << shape.kv_heads << " heads of "
                                      << shape.head_dim << ", pages of " << shape.page_size);
    choose_rotations(shape.head_dim);
    query_scale_ = random().matrix(1, has_norms ? shape.head_dim : 0, DType::kFloat32, 2).values;
    key_scale_ = random().matrix(1, has_norms ? shape.head_dim : 0, DType::kFloat32, 2).values;
    PagedCache cache(bench(), random(), shape, kLengths, fp8);
    for (const std::vector<Chunk>& chunks : kSteps) check_step(cache, chunks);
    if (fp8) cache.round_to_codes();

    std::vector<Chunk> everything;
    everything.reserve(kLengths.size());
    for (int i = 0; i < std::ssize(kLengths); ++i) everything.push_back({i, 0, kLengths[i]});
    const int rows = count_rows(everything);
    expect_written_slots(cache, rows);
    // A key that lies near the middle of two codes may get either.
    const double key_error =
        fp8 ? kFloat8Step : 2 * unit_roundoff(bench().type()) + summation_error(shape.head_dim, 1);
    AttentionRunner(bench(), random(), cache, {rows, static_cast<int>(kLengths.size())},
                    {.query_bound = 3, .key_error = key_error})
        .run_and_check(everything);
  }

 private:
  void choose_rotations(int head_dim) {
    rotations_ = HostMatrix(std::ranges::max(kLengths), head_dim);
    for (std::int64_t position = 0; position < rotations_.rows; ++position) {
      for (int i = 0; i < head_dim / 2; ++i) {
        const float angle = random().uniform(0, 2 * std::numbers::pi_v<float>);
        rotations_.row(position)[i] = std::cos(angle);
        rotations_.row(position)[head_dim / 2 + i] = std::sin(angle);
      }
    }
  }

  RmsNorm upload_norm(const std::vector<float>& scale) {
    return {scale.empty() ? nullptr : bench().upload(scale), kEpsilon};
  }

  HostMatrix run_step(const PagedCache& cache, const std::vector<Chunk>& chunks,
                      const HostMatrix& qkv) {
    RopeCacheArgs args = {.qkv = bench().upload(qkv, bench().activation_type()),
                          .shape = cache.shape(),
                          .query_norm = upload_norm(query_scale_),
                          .key_norm = upload_norm(key_scale_),
                          .rotations = bench().upload(rotations_.values),
                          .step = cache.allocate_step(qkv.rows),
                          .cache = cache.planes()};
    cache.load_step(chunks, args.step);
    bench().ops().rope_cache(
        bench().context({.limits = {args.step.rows, args.step.rows}, .attention = args.shape}),
        args);
    return bench().download(args.qkv);
  }

  /// Also tells `cache` which keys and values it should now hold.
  void check_step(PagedCache& cache, const std::vector<Chunk>& chunks) {
    const AttentionShape& shape = cache.shape();
    const HostMatrix input =
        random().matrix(count_rows(chunks) + kPaddingRows, cache.qkv_width(), bench().type());
    const HostMatrix output = run_step(cache, chunks, input);
    const std::int64_t query_width = std::int64_t{shape.query_heads} * shape.head_dim;
    const std::int64_t key_width = cache.keys(0).columns;

    Comparison comparison;
    int row = 0;
    for (const auto& [sequence, begin, end] : chunks) {
      for (int position = begin; position < end; ++position, ++row) {
        for (std::int64_t start = 0; start < query_width + key_width; start += shape.head_dim) {
          const bool is_query = start < query_width;
          const std::vector<Expected> head =
              expected_head(std::span(input.row(row) + start, shape.head_dim),
                            is_query ? query_scale_ : key_scale_, rotations_.row(position),
                            bench().activation_type());
          for (int i = 0; i < shape.head_dim; ++i) {
            if (is_query) {
              comparison.check(output, row, start + i, head[i]);
            } else {
              cache.keys(sequence).row(position)[start - query_width + i] = head[i].value;
            }
          }
        }
        std::copy_n(input.row(row) + query_width + key_width, key_width,
                    cache.values(sequence).row(position));
      }
    }
  }

  /// Whatever their order, so many slots' values must have replaced the poison, and no others.
  void expect_written_slots(const PagedCache& cache, int slots) {
    const LayerCache& planes = cache.planes();
    const std::int64_t width = cache.keys(0).columns;
    for (void* plane : {planes.keys, planes.values}) {
      const Matrix matrix = {plane, planes.type, planes.page_count * cache.shape().page_size,
                             width};
      EXPECT_EQ(count_finite(bench().download(matrix).values), slots * width);
    }
  }

  HostMatrix rotations_;
  std::vector<float> query_scale_;
  std::vector<float> key_scale_;
};

constexpr AttentionShape kShapes[] = {
    {1, 1, 64, 16}, {9, 3, 64, 32}, {7, 1, 128, 256}, {32, 8, 128, 16}};

TEST_P(RopeCacheTest, RotatesQueriesAndCachesKeysAndValues) {
  for (const AttentionShape& shape : kShapes) check(shape, /*has_norms=*/false);
}

TEST_P(RopeCacheTest, NormalizesEachHeadFirst) {
  for (const AttentionShape& shape : kShapes) check(shape, /*has_norms=*/true);
}

TEST_P(RopeCacheTest, WritesAnFp8Cache) {
  for (const AttentionShape& shape : kShapes) {
    check(shape, /*has_norms=*/true, Fp8Scales{.key = 0.03F, .value = 0.007F});
  }
}

TEST_P(RopeCacheTest, TakesAnyEvenHeadSize) {
  if (!bench().takes_any_shape()) GTEST_SKIP() << "heads are 64 or 128 wide on this device";
  for (const int head_dim : {2, 6, 34, 258}) {
    for (const bool has_norms : {false, true}) check({4, 2, head_dim, 16}, has_norms);
  }
}

SAILFIN_ON_ALL_BACKENDS(RopeCacheTest);

}  // namespace
}  // namespace sailfin::harness
