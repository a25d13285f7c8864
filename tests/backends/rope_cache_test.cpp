#include <algorithm>
#include <cmath>
#include <numbers>
#include <optional>

#include "backends/attention_runner.h"
#include "backends/selection_runner.h"

namespace sailfin::harness {
namespace {

// Large enough to show if it is left out.
constexpr float kEpsilon = 0.05F;
constexpr int kPaddingRows = 3;
constexpr double kFloat8Step = 0x1p-3;

/// Two steps that write all the sequences.
std::vector<std::vector<Chunk>> steps_up_to(int longest) {
  return {{{2, 0, 31}, {0, 0, 21}}, {{0, 21, longest}, {1, 0, 1}, {2, 31, 32}, {3, 0, 17}}};
}

struct Variation {
  bool has_norms = false;
  std::optional<Fp8Scales> fp8;
  int rotary_dim = 0;
  bool has_value_norm = false;
};

/// Adjacent heads of a row that are treated alike.
struct Heads {
  std::int64_t first_column = 0;
  int count = 0;
  std::span<const float> scale;
  /// What the cache should get of them. Null means that they stay in the row.
  HostMatrix* cached = nullptr;
};

/// A head after the norm, if there is a `scale`, and the rotation.
std::vector<Expected> expected_head(std::span<const float> head, std::span<const float> scale,
                                    std::span<const float> rotation, DType type) {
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
  const std::size_t half = rotation.size() / 2;
  std::vector<Expected> expected(x.size());
  for (std::size_t i = 0; i < half; ++i) {
    expected[i] = sum(x[i] * rotation[i], -x[half + i] * rotation[half + i]);
    expected[half + i] = sum(x[i] * rotation[half + i], x[half + i] * rotation[i]);
  }
  for (std::size_t i = rotation.size(); i < x.size(); ++i) expected[i] = sum(x[i], 0);
  return expected;
}

class RopeCacheTest : public SparseTest {
 protected:
  /// Queries are compared directly, keys and values through attention, and index keys through the
  /// blocks that they select.
  void check(const AttentionShape& shape, const Variation& variation) {
    const int longest = shape.is_sparse() ? 600 : 70;
    const std::vector<Chunk> everything = {{0, 0, longest}, {1, 0, 1}, {2, 0, 32}, {3, 0, 17}};
    SCOPED_TRACE(describe(shape, everything));
    std::optional<PagedCache> cache = cache_for(shape, everything, variation.fp8);
    if (!cache) return;
    rotary_dim_ = variation.rotary_dim;
    choose_rotations(longest, rotary_dim_ > 0 ? rotary_dim_ : shape.head_dim);
    for (auto* scale : {&query_scale_, &key_scale_, &index_query_scale_, &index_key_scale_}) {
      *scale =
          random().matrix(1, variation.has_norms ? shape.head_dim : 0, DType::kFloat32, 2).values;
    }
    value_scale_ = random()
                       .matrix(1, variation.has_value_norm ? shape.head_dim : 0, DType::kFloat32, 2)
                       .values;
    for (const std::vector<Chunk>& chunks : steps_up_to(longest)) check_step(*cache, chunks);
    if (variation.fp8) cache->round_to_codes();

    const StepLimits limits = limits_for(everything);
    expect_written_slots(*cache, limits.rows);
    const double key_error = 2 * unit_roundoff(bench().type()) + summation_error(shape.head_dim, 1);
    // A key that lies near the middle of two codes may get either.
    AttentionRunner attention(
        bench(), random(), *cache, limits,
        {.query_bound = 3, .key_error = variation.fp8 ? kFloat8Step : key_error});
    if (shape.is_sparse()) {
      SelectionRunner(bench(), random(), *cache, limits, {.key_error = key_error})
          .run_and_check(everything);
      attention.select(random_selection(random(), shape, everything));
    }
    attention.run_and_check(everything);
  }

 private:
  void choose_rotations(int positions, int width) {
    rotations_ = HostMatrix(positions, width);
    for (std::int64_t position = 0; position < rotations_.rows; ++position) {
      for (int i = 0; i < width / 2; ++i) {
        const float angle = random().uniform(0, 2 * std::numbers::pi_v<float>);
        rotations_.row(position)[i] = std::cos(angle);
        rotations_.row(position)[width / 2 + i] = std::sin(angle);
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
                          .cache = cache.planes(),
                          .rotary_dim = rotary_dim_,
                          .index_query_norm = upload_norm(index_query_scale_),
                          .index_key_norm = upload_norm(index_key_scale_),
                          .value_norm = upload_norm(value_scale_)};
    cache.load_step(chunks, args.step);
    bench().ops().rope_cache(
        bench().context({.limits = {args.step.rows, args.step.rows}, .attention = {args.shape}}),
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
    for (const auto& [sequence, begin, end, below, above, shared] : chunks) {
      std::vector<Heads> parts = {{0, shape.query_heads, query_scale_},
                                  {query_width, shape.kv_heads, key_scale_, &cache.keys(sequence)}};
      if (shape.is_sparse()) {
        const std::int64_t first = cache.first_index_column();
        parts.push_back({first, shape.kv_heads, index_query_scale_});
        parts.push_back({first + key_width, 1, index_key_scale_, &cache.index_keys(sequence)});
      }
      for (int position = begin; position < end; ++position, ++row) {
        for (const auto& [first_column, count, scale, cached] : parts) {
          for (int start = 0; start < count * shape.head_dim; start += shape.head_dim) {
            const std::vector<Expected> head = expected_head(
                std::span(input.row(row) + first_column + start, shape.head_dim), scale,
                std::span(rotations_.row(position), rotations_.columns), bench().activation_type());
            for (int i = 0; i < shape.head_dim; ++i) {
              if (cached != nullptr) {
                cached->row(position)[start + i] = head[i].value;
              } else {
                comparison.check(output, row, first_column + start + i, head[i]);
              }
            }
          }
        }
        std::copy_n(input.row(row) + query_width + key_width, key_width,
                    cache.values(sequence).row(position));
        normalize_values(std::span(cache.values(sequence).row(position), key_width));
      }
    }
  }

  void normalize_values(std::span<float> values) {
    const std::size_t head_dim = value_scale_.size();
    for (std::size_t start = 0; head_dim > 0 && start < values.size(); start += head_dim) {
      const std::span head = values.subspan(start, head_dim);
      std::ranges::transform(expected_head(head, value_scale_, {}, bench().type()), head.begin(),
                             &Expected::value);
    }
  }

  /// Whatever their order, so many slots' values must have replaced the poison, and no others.
  void expect_written_slots(const PagedCache& cache, int slots) {
    const LayerCache& planes = cache.planes();
    const auto expect_in = [&](void* plane, DType type, std::int64_t width) {
      const Matrix matrix = {plane, type, planes.page_count * cache.shape().page_size, width};
      EXPECT_EQ(count_finite(bench().download(matrix).values), slots * width);
    };
    expect_in(planes.keys, planes.type, cache.keys(0).columns);
    expect_in(planes.values, planes.type, cache.keys(0).columns);
    if (planes.index_keys != nullptr) {
      expect_in(planes.index_keys, planes.index_type, cache.shape().head_dim);
    }
  }

  int rotary_dim_ = 0;
  HostMatrix rotations_;
  std::vector<float> query_scale_;
  std::vector<float> key_scale_;
  std::vector<float> value_scale_;
  std::vector<float> index_query_scale_;
  std::vector<float> index_key_scale_;
};

constexpr Fp8Scales kScales = {.key = 0.03F, .value = 0.007F};
constexpr AttentionShape kShapes[] = {{1, 1, 64, 16},   {9, 3, 64, 32},  {7, 1, 128, 256},
                                      {32, 8, 128, 16}, {6, 1, 256, 64}, {3, 1, 512, 32}};

TEST_P(RopeCacheTest, RotatesQueriesAndCachesKeysAndValues) {
  for (const AttentionShape& shape : kShapes) check(shape, {});
}

TEST_P(RopeCacheTest, NormalizesEachHeadFirst) {
  for (const AttentionShape& shape : kShapes) check(shape, {.has_norms = true});
}

TEST_P(RopeCacheTest, WritesAnFp8Cache) {
  for (const AttentionShape& shape : kShapes) {
    check(shape, {.has_norms = true, .fp8 = kScales});
  }
}

TEST_P(RopeCacheTest, NormalizesTheValuesToo) {
  for (const AttentionShape& shape : kShapes)
    check(shape, {.has_norms = true, .has_value_norm = true});
}

TEST_P(RopeCacheTest, TurnsOnlyTheStartOfEachHead) {
  for (const AttentionShape& shape : kShapes) {
    check(shape, {.has_norms = true, .rotary_dim = shape.head_dim / 2});
  }
  check(kShapes[2], {.rotary_dim = 32});
  check(kShapes[2], {.rotary_dim = 128});
  check(kShapes[1], {.fp8 = kScales, .rotary_dim = 32});
  check(kShapes[4], {.has_norms = true, .rotary_dim = 64});
  check(kShapes[4], {.has_norms = true, .fp8 = kScales, .rotary_dim = 64});
}

TEST_P(RopeCacheTest, TreatsIndexHeadsAsQueriesAndKeys) {
  constexpr SparseShape kTwoBlocks = {.blocks = 2, .block_size = 128, .local_blocks = 1};
  check({4, 4, 128, 128, 0, kTwoBlocks}, {.has_norms = true, .rotary_dim = 64});
  check({4, 1, 128, 256, 0, kTwoBlocks}, {.has_norms = true, .fp8 = kScales, .rotary_dim = 64});
  check({3, 3, 64, 16, 0, kTwoBlocks}, {});
}

TEST_P(RopeCacheTest, TakesAnyEvenHeadSize) {
  if (!bench().takes_any_shape())
    GTEST_SKIP() << "heads are 64, 128, 256 or 512 wide on this device";
  for (const int head_dim : {2, 6, 34, 258}) {
    for (const bool has_norms : {false, true})
      check({4, 2, head_dim, 16}, {.has_norms = has_norms});
  }
  check({4, 2, 34, 16, 0, {3, 4, 0, 1}}, {.has_norms = true, .rotary_dim = 6});
}

SAILFIN_ON_ALL_BACKENDS(RopeCacheTest);

}  // namespace
}  // namespace sailfin::harness
