#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "backends/planned_step.h"

namespace sailfin::harness {
namespace {

constexpr Fp8Scales kScales = {0.125, 0.125};
/// Queries are uniform in +- this.
constexpr float kQueryBound = 3;
/// The products that one step's reference may take. Beyond that it takes a sample.
constexpr double kReferenceBudget = 2e7;

double dot(const float* first, const double* second, int count) {
  return std::inner_product(first, first + count, second, 0.0);
}

std::vector<double> rotated(const float* values, const float* angles, int width) {
  std::vector<double> turned;
  for (int i = 0; i < width / 2; ++i, values += 2) {
    const double cosine = angles[i];
    const double sine = angles[width / 2 + i];
    turned.insert(turned.end(),
                  {values[0] * cosine - values[1] * sine, values[0] * sine + values[1] * cosine});
  }
  return turned;
}

/// Ops::latent_attention on a cache, with random weights and angles.
class LatentLayer {
 public:
  LatentLayer(TestBench& bench, Random& random, const PagedCache& cache, StepLimits limits)
      : bench_(bench),
        random_(random),
        cache_(cache),
        shape_(cache.shape()),
        query_width_(shape_.latent.key_dim + shape_.latent.rope_dim),
        scale_(1.3F / std::sqrt(static_cast<float>(query_width_))),
        step_(bench, cache, limits, std::int64_t{shape_.query_heads} * query_width_),
        angles_(cache.longest(), shape_.latent.rope_dim),
        packed_keys_(pack(shape_.head_dim, shape_.latent.key_dim, keys_)),
        packed_values_(pack(shape_.latent.value_dim, shape_.head_dim, values_)),
        output_(bench.poisoned(limits.rows,
                               std::int64_t{shape_.query_heads} * shape_.latent.value_dim,
                               bench.activation_type())) {
    for (int position = 0; position < angles_.rows; ++position) {
      for (int i = 0; i < angles_.columns / 2; ++i) {
        const float angle = random.uniform(0, 7);
        angles_.row(position)[i] = std::cos(angle);
        angles_.row(position)[angles_.columns / 2 + i] = std::sin(angle);
      }
    }
    rotations_ = bench.upload(angles_.values);
  }

  const HostMatrix& angles() const { return angles_; }
  const float* rotations() const { return rotations_; }

  HostMatrix random_queries(int rows) const {
    return random_.matrix(rows, step_.qkv().columns, output_.type, kQueryBound);
  }

  /// Padding rows of the result are NaN, as they were.
  HostMatrix run(const std::vector<Chunk>& chunks, const HostMatrix& queries) {
    step_.load(chunks, queries, 0);
    bench_.poison(output_.data, output_.bytes());
    bench_.ops().latent_attention(step_.context(),
                                  {.queries = step_.qkv(),
                                   .shape = shape_,
                                   .projections = {packed_keys_.get(), packed_values_.get()},
                                   .rotations = rotations_,
                                   .scale = scale_,
                                   .step = step_.step(),
                                   .plan = step_.plan(),
                                   .cache = cache_.planes(),
                                   .output = output_});
    return bench_.download(output_);
  }

  /// `cache_error` is the relative one of what the cache holds.
  void run_and_check(const std::vector<Chunk>& chunks, double cache_error = 0) {
    const HostMatrix queries = random_queries(count_rows(chunks));
    const HostMatrix output = run(chunks, queries);
    const std::span<const float> values = output.values;
    EXPECT_EQ(count_finite(values.first(queries.rows * output.columns)),
              queries.rows * output.columns);
    EXPECT_EQ(count_finite(values.subspan(queries.rows * output.columns)), 0)
        << "padding was written";
    double work = 0;
    for (const Chunk& chunk : chunks) {
      work += 2.0 * (chunk.end - chunk.begin) * shape_.query_heads * shape_.head_dim *
              (chunk.end + query_width_);
    }
    Comparison comparison;
    int row = 0;
    for (const Chunk& chunk : chunks) {
      for (int position = chunk.begin; position < chunk.end; ++position, ++row) {
        const bool is_edge = position == chunk.begin || position + 1 == chunk.end;
        const int sure_head = is_edge ? random_.integer(0, shape_.query_heads - 1) : -1;
        for (std::int64_t head = 0; head < shape_.query_heads; ++head) {
          if (head != sure_head && !random_.chance(kReferenceBudget / work)) continue;
          std::int64_t column = head * shape_.latent.value_dim;
          for (const Expected& expected :
               expected_head(queries.row(row) + head * query_width_, head, chunk.sequence, position,
                             cache_error)) {
            comparison.check(output, row, column++, expected);
          }
        }
      }
    }
  }

 private:
  std::unique_ptr<ExpertWeights> pack(int rows, int columns, std::vector<HostMatrix>& heads) const {
    std::vector<WeightSource> sources;
    for (int head = 0; head < shape_.query_heads; ++head) {
      const HostMatrix& weight = heads.emplace_back(
          random_.matrix(rows, columns, bench_.type(), std::sqrt(3.0F / shape_.head_dim)));
      sources.push_back({.parts = {{weight.values.data(), DType::kFloat32, rows}},
                         .columns = columns,
                         .type = bench_.type()});
    }
    return bench_.ops().pack_experts(bench_.stream(), sources);
  }

  /// In double precision.
  std::vector<Expected> expected_head(const float* query, std::int64_t head, int sequence,
                                      int position, double cache_error) const {
    const int width = shape_.head_dim;
    const auto [rope_dim, key_dim, value_dim] = shape_.latent;
    const HostMatrix& latents = cache_.values(sequence);
    const std::vector<double> plain(query, query + key_dim);
    const std::vector<double> rope = rotated(query + key_dim, angles_.row(position), rope_dim);
    std::vector<double> absorbed(width);
    for (int i = 0; i < width; ++i) absorbed[i] = dot(keys_[head].row(i), plain.data(), key_dim);
    std::vector<double> weights;
    for (int key = 0; key <= position; ++key) {
      weights.push_back(
          std::exp(scale_ * (dot(latents.row(key), absorbed.data(), width) +
                             dot(cache_.keys(sequence).row(key), rope.data(), rope_dim))));
    }
    const double total = std::reduce(weights.begin(), weights.end());
    std::vector<double> attended(width);
    double weight_squares = 0;
    double term_squares = 0;
    for (int key = 0; key <= position; ++key) {
      const double weight = weights[key] / total;
      weight_squares += weight * weight;
      for (int i = 0; i < width; ++i) {
        const double term = weight * latents.row(key)[i];
        attended[i] += term;
        term_squares += term * term / width;
      }
    }
    // The weights keep a variance, so this is the deviation of an output, and then that of a score.
    const double deviation = std::sqrt(term_squares);
    const double score =
        scale_ * kQueryBound * std::sqrt(query_width_ / 3.0 * term_squares / weight_squares);
    // Each of a score's two factors is rounded once, and so are a weight and a value. A rounding's
    // deviation is at most 0.58 of its bound, and their sum gets seven.
    const double error =
        std::hypot(unit_roundoff(output_.type) + summation_error(width + position, 1), cache_error);
    const double tolerance = 4 * error * std::sqrt(2 + 2 * score * score) * deviation;
    std::vector<Expected> expected;
    for (int i = 0; i < value_dim; ++i) {
      const double value = dot(values_[head].row(i), attended.data(), width);
      expected.push_back({value, tolerance + rounding_error(output_.type, value)});
    }
    return expected;
  }

  TestBench& bench_;
  Random& random_;
  const PagedCache& cache_;
  AttentionShape shape_;
  int query_width_;
  float scale_;
  PlannedStep step_;
  HostMatrix angles_;
  const float* rotations_ = nullptr;
  std::vector<HostMatrix> keys_;
  std::vector<HostMatrix> values_;
  std::unique_ptr<ExpertWeights> packed_keys_;
  std::unique_ptr<ExpertWeights> packed_values_;
  Matrix output_;
};

StepLimits limits_of(const std::vector<Chunk>& chunks, int padding = 3) {
  return {count_rows(chunks) + padding, static_cast<int>(chunks.size())};
}

class LatentTest : public OpTest {
 protected:
  bool is_cpu() { return bench().takes_any_shape(); }

  /// The CPU gets few heads of odd widths.
  AttentionShape shape_of(int heads, int page_size = 64) {
    if (is_cpu()) {
      return {.query_heads = std::min(heads, 5),
              .kv_heads = 1,
              .head_dim = 48,
              .page_size = page_size,
              .latent = {10, 24, 20}};
    }
    return {.query_heads = heads,
            .kv_heads = 1,
            .head_dim = 512,
            .page_size = page_size,
            .latent = {64, 128, 128}};
  }

  /// Calls `visit(cache)` for a cache of either type, which is yet to be filled.
  template <typename Visit>
  void for_each_cache(const AttentionShape& shape, const std::vector<int>& lengths,
                      const Visit& visit) {
    for (const auto fp8 : {std::optional<Fp8Scales>(), std::optional(kScales)}) {
      SCOPED_TRACE(fmt::format("{} heads, pages of {}, FP8: {}", shape.query_heads, shape.page_size,
                               fp8.has_value()));
      PagedCache cache(bench(), random(), shape, lengths, fp8);
      visit(cache);
    }
  }

  void check_step(const AttentionShape& shape, const std::vector<Chunk>& chunks,
                  std::initializer_list<const char*> tunings = {""}) {
    for_each_cache(shape, bounds_of(chunks), [&](PagedCache& cache) {
      cache.poison_around(chunks);
      cache.fill();
      for (const char* tuning : tunings) {
        SCOPED_TRACE(tuning);
        also_tune(tuning);
        LatentLayer(bench(), random(), cache, limits_of(chunks)).run_and_check(chunks);
        if (GetParam().device != "cuda") break;
      }
    });
  }
};

TEST_P(LatentTest, DecodesRaggedLengths) {
  const std::vector<Chunk> chunks = decode_chunks({1, 2, 8, 17, 32, 33, 64, 65, 129, 300, 700});
  check_step(shape_of(3, 16), chunks);
  check_step(shape_of(16, 256), chunks);
  if (!is_cpu()) check_step(shape_of(72), chunks);
}

TEST_P(LatentTest, VerifiesSpansOfUncertainLength) {
  check_step(shape_of(16, 32), {{0, 0, 4},
                                {1, 30, 34, 3, 0},
                                {2, 124, 127, 0, 31},
                                {3, 500, 532, 9, 9},
                                {4, 1020, 1022, 2, 29},
                                {5, 40, 41, 5, 5}});
}

TEST_P(LatentTest, CutsALongContext) {
  check_step(shape_of(24), {{0, 4997, 5001}, {1, 9, 10}}, {"", "latent_early=0"});
  // With so many pieces, eight lanes merge each part of a query.
  if (!is_cpu()) check_step(shape_of(3), {{0, 30000, 30001}});
}

TEST_P(LatentTest, PrefillsAbsorbedOrExpanded) {
  // With a single MiB, the heads expand one at a time.
  const auto tunings = {"latent_rows=0", "latent_rows=0,latent_mib=1", "latent_rows=100000"};
  check_step(shape_of(6, 16), {{0, 70, 71}, {1, 0, 261}, {2, 11, 14, 2, 2}, {3, 290, 333}},
             tunings);
  check_step(shape_of(2, 256), {{0, 2000, 2140}}, {"latent_rows=0", ""});
}

TEST_P(LatentTest, TakesManyTilesInEachBlock) {
  bench().contend();
  std::vector<Chunk> chunks = decode_chunks(std::vector(40, 150));
  chunks.push_back({40, 20, 420});
  check_step(shape_of(8), chunks, {"", "latent_rows=100000"});
}

TEST_P(LatentTest, CountsEachKeyOnce) {
  AttentionShape shape = shape_of(20, 16);
  shape.latent.key_dim = shape.latent.value_dim = 0;
  const std::vector<Chunk> chunks = {{0, 3000, 3005, 4, 4}, {1, 0, 40}, {2, 127, 128}};
  for_each_cache(shape, bounds_of(chunks), [&](PagedCache& cache) {
    cache.mark_positions();
    cache.poison_around(chunks);
    cache.fill();
    const StepLimits limits = limits_of(chunks, 0);
    const std::int64_t heads = shape.query_heads;
    PlannedStep step(bench(), cache, limits, heads * (shape.head_dim + shape.latent.rope_dim));
    step.load(chunks, HostMatrix(limits.rows, step.qkv().columns), 0);
    const Matrix output = bench().poisoned(limits.rows, heads * shape.head_dim, step.qkv().type);
    bench().ops().attention(step.context(),
                            {step.qkv(), shape, step.step(), step.plan(), cache.planes(), output});
    const HostMatrix shares = bench().download(output);
    Comparison comparison;
    int row = 0;
    for (const Chunk& chunk : chunks) {
      for (int keys = chunk.begin + 1; keys <= chunk.end; ++keys, ++row) {
        for (int column = 0; column < shares.columns; ++column) {
          const int marked = ceil_div(keys - column % shape.head_dim, shape.head_dim);
          const double share = 1.0 * marked / keys;
          comparison.check(
              shares, row, column,
              {share, rounding_error(output.type, share) + summation_error(keys, share)});
        }
      }
    }
  });
}

TEST_P(LatentTest, CachesTheNormalizedLatentAndTheRotatedKey) {
  constexpr float kEpsilon = 0.25;
  const AttentionShape shape = shape_of(2, 16);
  const int width = shape.head_dim;
  const int rope_dim = shape.latent.rope_dim;
  const std::vector<Chunk> chunks = {{0, 0, 21}, {1, 0, 2}};
  const auto normalize = [](const float* values, const HostMatrix& scales, float* normed) {
    const double squares = std::inner_product(values, values + scales.columns, values, 0.0);
    for (int i = 0; i < scales.columns; ++i) {
      normed[i] = values[i] / std::sqrt(squares / scales.columns + kEpsilon) * scales.values[i];
    }
  };
  for (const int rank : {8, 1544}) {
    for_each_cache(shape, bounds_of(chunks), [&](PagedCache& cache) {
      const DType type = bench().activation_type();
      const StepLimits limits = limits_of(chunks);
      LatentLayer layer(bench(), random(), cache, limits);
      const HostMatrix rows = random().matrix(limits.rows, rank + width + rope_dim, type);
      const HostMatrix query_scales = random().matrix(1, rank, DType::kFloat32);
      const HostMatrix latent_scales = random().matrix(1, width, DType::kFloat32, 1.5);
      const Matrix queries = bench().poisoned(limits.rows, rank, type);
      Step step = cache.allocate_step(limits.rows);
      cache.load_step(chunks, step);
      bench().ops().latent_cache(bench().context({.limits = limits}),
                                 {.compressed = bench().upload(rows, type),
                                  .shape = shape,
                                  .query_norm = {bench().upload(query_scales.values), kEpsilon},
                                  .latent_norm = {bench().upload(latent_scales.values), kEpsilon},
                                  .rotations = layer.rotations(),
                                  .step = step,
                                  .cache = cache.planes(),
                                  .queries = queries});
      const HostMatrix actual = bench().download(queries);
      Comparison comparison;
      int row = 0;
      for (const Chunk& chunk : chunks) {
        for (int position = 0; position < chunk.end; ++position, ++row) {
          std::vector<float> normed(rank);
          normalize(rows.row(row), query_scales, normed.data());
          for (int i = 0; i < rank; ++i) {
            comparison.check(actual, row, i,
                             {normed[i], rounding_error(type, normed[i]) +
                                             summation_error(rank, std::abs(normed[i]))});
          }
          normalize(rows.row(row) + rank, latent_scales,
                    cache.values(chunk.sequence).row(position));
          std::ranges::copy(
              rotated(rows.row(row) + rank + width, layer.angles().row(position), rope_dim),
              cache.keys(chunk.sequence).row(position));
        }
      }
      // A last bit may still tip one value in many to the next code.
      const bool is_fp8 = cache.planes().type == DType::kFloat8;
      if (is_fp8) cache.round_to_codes();
      layer.run_and_check(chunks, unit_roundoff(is_fp8 ? DType::kBFloat16 : bench().type()));
    });
  }
}

TEST_P(LatentTest, AFaultyTokenSpoilsOnlyTheRowsThatSeeIt) {
  constexpr int kFaulty = 37;
  const std::vector<Chunk> chunks = {{0, 0, 50}, {1, 0, 50}, {2, kFaulty - 1, kFaulty + 1}};
  for_each_cache(shape_of(2), bounds_of(chunks), [&](PagedCache& cache) {
    cache.values(0).row(kFaulty)[5] = INFINITY;
    cache.keys(1).row(kFaulty)[9] = NAN;
    cache.values(2).row(kFaulty)[40] = NAN;
    cache.fill();
    for (const char* tuning : {"latent_rows=0", "latent_rows=100000"}) {
      also_tune(tuning);
      LatentLayer layer(bench(), random(), cache, limits_of(chunks));
      const HostMatrix output = layer.run(chunks, layer.random_queries(count_rows(chunks)));
      int row = 0;
      for (const Chunk& chunk : chunks) {
        for (int position = chunk.begin; position < chunk.end; ++position, ++row) {
          EXPECT_EQ(count_finite(std::span(output.row(row), output.columns)),
                    position < kFaulty ? output.columns : 0)
              << tuning << ", row " << row;
        }
      }
    }
  });
}

TEST_P(LatentTest, DeterministicRowsDependOnNoOther) {
  constexpr int kFirst = 560;
  constexpr int kRows = 140;
  also_tune("deterministic=1,latent_rows=0");
  for_each_cache(shape_of(3), {kFirst + kRows}, [&](PagedCache& cache) {
    cache.fill();
    LatentLayer layer(bench(), random(), cache, {kRows, 1});
    const HostMatrix queries = layer.random_queries(kRows);
    const HostMatrix whole = layer.run({{0, kFirst, kFirst + kRows}}, queries);
    for (const auto& [first, count] : {std::pair(0, 1), {77, 1}, {130, 4}, {9, 50}}) {
      HostMatrix some(count, queries.columns);
      std::copy(queries.row(first), queries.row(first + count), some.row(0));
      const HostMatrix part = layer.run({{0, kFirst + first, kFirst + first + count}}, some);
      EXPECT_TRUE(std::equal(whole.row(first), whole.row(first + count), part.row(0)))
          << "from row " << first;
    }
    layer.run_and_check({{0, kFirst, kFirst + 2}});
  });
}

SAILFIN_ON_ALL_BACKENDS(LatentTest);

}  // namespace
}  // namespace sailfin::harness
