#include "backends/attention_runner.h"

#include <algorithm>
#include <cmath>
#include <limits>

namespace sailfin::harness {
namespace {

/// The elements of keys that one step's reference may visit. Beyond that it takes a sample.
constexpr double kReferenceBudget = 4e6;

/// A rounding error's standard deviation is at most 0.58 of its bound. Sums of independent ones
/// get seven deviations.
constexpr double kSpread = 4;

/// A softmax gives zero for a weight below exp(-64), to keep subnormal numbers out of its products.
constexpr double kLeastWeight = 1.61e-28;

int first_visible(const AttentionShape& shape, int position) {
  return shape.window > 0 ? std::max(position - shape.window + 1, 0) : 0;
}

struct Softmax {
  std::vector<double> weights;
  /// The largest error that a score, and so relatively a weight, may have.
  double score_error = 0;
};

/// `keys` is the key of position zero, and the next lie `stride` apart.
Softmax softmax_of_scores(std::span<const float> query, const float* keys, std::int64_t stride,
                          std::span<const int> positions, double key_error, double sink) {
  const double scale = 1 / std::sqrt(query.size());
  Softmax softmax;
  for (const int position : positions) {
    const float* key = keys + position * stride;
    double sum = 0;
    double squares = 0;
    for (std::size_t i = 0; i < query.size(); ++i) {
      const double term = double{query[i]} * key[i];
      sum += term;
      squares += term * term;
    }
    softmax.weights.push_back(sum * scale);
    // By Cauchy-Schwarz, `length` is at least the sum of the scaled terms' sizes.
    const double length = std::sqrt(squares);
    softmax.score_error = std::max(
        softmax.score_error, summation_error(query.size(), length) + key_error * length * scale);
  }
  const double largest = std::max(std::ranges::max(softmax.weights), sink);
  double total = std::exp(sink - largest);
  for (double& weight : softmax.weights) total += weight = std::exp(weight - largest);
  for (double& weight : softmax.weights) weight /= total;
  return softmax;
}

}  // namespace

AttentionRunner::AttentionRunner(TestBench& bench, Random& random, const PagedCache& cache,
                                 StepLimits limits, AttentionOptions options)
    : bench_(bench),
      random_(random),
      cache_(cache),
      options_(options),
      step_(bench, cache, limits,
            (options.lacks_indexer ? cache.first_index_column() : cache.qkv_width()) +
                (options.is_gated ? cache.shape().query_heads * cache.shape().head_dim : 0)),
      output_(bench.poisoned(limits.rows,
                             std::int64_t{cache.shape().query_heads} * cache.shape().head_dim,
                             bench.activation_type())) {
  if (cache.shape().is_sparse()) {
    selection_ = bench.poisoned<std::int32_t>(cache.selection_size(limits.rows));
  }
  if (options.sink_bound > 0) {
    sinks_ =
        random.matrix(1, cache.shape().query_heads, DType::kFloat32, options.sink_bound).values;
    device_sinks_ = bench.upload(sinks_);
  }
}

void AttentionRunner::select(Selection selection) {
  selection.resize(cache_.selection_size(output_.rows), kWildBlock);
  bench_.overwrite(selection_, selection);
}

void AttentionRunner::prepare(const std::vector<Chunk>& chunks) {
  chunks_ = chunks;
  queries_ =
      random_.matrix(count_rows(chunks), output_.columns, output_.type, options_.query_bound);
  if (options_.is_gated) gates_ = random_.matrix(queries_.rows, queries_.columns, output_.type, 4);
  HostMatrix qkv(queries_.rows, step_.qkv().columns);
  std::ranges::fill(qkv.values, std::numeric_limits<float>::quiet_NaN());
  for (std::int64_t row = 0; row < qkv.rows; ++row) {
    std::copy_n(queries_.row(row), queries_.columns, qkv.row(row));
    std::copy_n(gates_.row(row), gates_.columns, qkv.row(row + 1) - gates_.columns);
  }
  step_.load(chunks, qkv, 0);
  std::vector<SequenceSpan> spans;
  whole_ = {};
  for (const SequenceSpan& span : step_.spans()) {
    const auto first = std::max<int>(options_.whole.first, span.least_position());
    const auto end = static_cast<int>(options_.whole.end());
    if (first >= end || end > span.context_length) continue;
    spans.push_back(
        {span.first_row + first - span.least_position(), end - first, end, span.first_page});
    whole_.most_rows = std::max(whole_.most_rows, end - first);
    ++whole_.count;
  }
  if (!spans.empty()) whole_.spans = bench_.upload(spans);

  bench_.poison(output_.data, output_.bytes());
  const Matrix padding = output_.slice(queries_.rows, output_.rows - queries_.rows);
  HostMatrix ones(padding.rows, padding.columns);
  std::ranges::fill(ones.values, 1);
  bench_.overwrite(padding, ones);
}

void AttentionRunner::launch() {
  LayerCache planes = cache_.planes();
  if (options_.lacks_indexer) planes.index_keys = nullptr;
  bench_.ops().attention(step_.context(), {.qkv = step_.qkv(),
                                           .shape = cache_.shape(),
                                           .step = step_.step(),
                                           .plan = step_.plan(),
                                           .cache = planes,
                                           .output = output_,
                                           .selection = selection_,
                                           .is_gated = options_.is_gated,
                                           .sinks = device_sinks_,
                                           .whole = whole_});
}

void AttentionRunner::check() {
  const AttentionShape& shape = cache_.shape();
  const HostMatrix output = bench_.download(output_);
  const Selection selection = bench_.download(selection_, cache_.selection_size(output_.rows));
  const std::span<const float> values = output.values;
  const std::span padding = values.subspan(count_rows(chunks_) * output.columns);
  EXPECT_EQ(std::ranges::count(padding, 1), std::ssize(padding)) << "a padding row was written";
  EXPECT_EQ(count_finite(values), std::ssize(values));

  double work = 0;
  for (const auto& [sequence, begin, end, below, above, shared] : chunks_) {
    const int keys = shape.is_sparse()
                         ? std::min(end, shape.sparse.blocks * shape.sparse.block_size)
                         : end - first_visible(shape, begin);
    work += 1.0 * (end - begin) * keys * output.columns;
  }
  Comparison comparison;
  int row = 0;
  for (const auto& [sequence, begin, end, below, above, shared] : chunks_) {
    for (int position = begin; position < end; ++position, ++row) {
      const bool is_edge = position == begin || position + 1 == end;
      const int sure_head = is_edge ? random_.integer(0, shape.query_heads - 1) : -1;
      for (int head = 0; head < shape.query_heads; ++head) {
        if (head != sure_head && !random_.chance(kReferenceBudget / work)) continue;
        int last = shape.sees_whole_span ? end - 1 : position;
        if (position >= options_.whole.first && options_.whole.end() <= end) {
          last = std::max<int>(last, options_.whole.end() - 1);
        }
        const std::vector<Expected> expected =
            expected_head(row, sequence, head,
                          keys_read(selection, row, head, first_visible(shape, position), last));
        for (int i = 0; i < shape.head_dim; ++i) {
          comparison.check(output, row, head * shape.head_dim + i, expected[i]);
        }
      }
    }
  }
}

void AttentionRunner::run_and_check(const std::vector<Chunk>& chunks) {
  prepare(chunks);
  launch();
  check();
}

std::vector<int> AttentionRunner::keys_read(const Selection& selection, int row, int head,
                                            int first, int last) const {
  const AttentionShape& shape = cache_.shape();
  const std::size_t kv_head = head / (shape.query_heads / shape.kv_heads);
  const std::span blocks = std::span(selection).subspan(
      cache_.selection_size(row) + kv_head * shape.sparse.blocks, shape.sparse.blocks);
  std::vector<int> keys;
  for (int key = first; key <= last; ++key) {
    if (!shape.is_sparse() || std::ranges::count(blocks, key / shape.sparse.block_size) > 0) {
      keys.push_back(key);
    }
  }
  return keys;
}

std::vector<Expected> AttentionRunner::expected_head(int row, int sequence, int head,
                                                     std::span<const int> positions) const {
  const AttentionShape& shape = cache_.shape();
  const std::int64_t head_dim = shape.head_dim;
  const std::int64_t offset = head / (shape.query_heads / shape.kv_heads) * head_dim;
  const int count = std::ssize(positions);
  const HostMatrix& keys = cache_.keys(sequence);
  const Softmax softmax = softmax_of_scores(
      std::span(queries_.row(row) + head * head_dim, head_dim), keys.row(0) + offset, keys.columns,
      positions, options_.key_error, sinks_.empty() ? -INFINITY : sinks_[head]);

  std::vector<double> sums(head_dim);
  std::vector<double> squares(head_dim);
  std::vector<double> flushed(head_dim);
  for (int key = 0; key < count; ++key) {
    const float* value = cache_.values(sequence).row(positions[key]) + offset;
    for (int i = 0; i < head_dim; ++i) {
      const double term = softmax.weights[key] * value[i];
      sums[i] += term;
      squares[i] += term * term;
      if (softmax.weights[key] < kLeastWeight) flushed[i] += std::abs(term);
    }
  }
  // A back end may round the weights to the activations' type, and sum them before or after.
  const DType type = output_.type;
  const double weight_error = unit_roundoff(type) + softmax.score_error + summation_error(count, 1);
  std::vector<Expected> expected(head_dim);
  for (int i = 0; i < head_dim; ++i) {
    const double spread =
        weight_error * std::sqrt(squares[i]) + smallest_step(type) * std::sqrt(count);
    expected[i] = {sums[i], kSpread * spread + weight_error * std::abs(sums[i]) +
                                rounding_error(type, sums[i]) + flushed[i]};
    if (!options_.is_gated) continue;
    const double gate = 1 / (1 + std::exp(-double{gates_.row(row)[head * head_dim + i]}));
    expected[i] = {sums[i] * gate,
                   expected[i].tolerance * gate + rounding_error(type, sums[i] * gate)};
  }
  return expected;
}

}  // namespace sailfin::harness
