#include "backends/selection_runner.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <functional>
#include <limits>
#include <utility>

#include "backends/sparse_test.h"

namespace sailfin::harness {
namespace {

/// The elements of keys that one step's reference may visit. Beyond that it takes a sample.
constexpr double kReferenceBudget = 1e7;

}  // namespace

SelectionRunner::SelectionRunner(TestBench& bench, Random& random, const PagedCache& cache,
                                 StepLimits limits, SelectionOptions options)
    : bench_(bench),
      random_(random),
      cache_(cache),
      options_(options),
      step_(bench, cache, limits, cache.qkv_width()),
      entries_(cache.selection_size(limits.rows)),
      selection_(options.selection != nullptr ? options.selection
                                              : bench.poisoned<std::int32_t>(entries_)) {}

void SelectionRunner::prepare(const std::vector<Chunk>& chunks, HostMatrix queries) {
  chunks_ = chunks;
  queries_ = queries.rows > 0
                 ? std::move(queries)
                 : random_.matrix(count_rows(chunks), cache_.keys(0).columns, step_.qkv().type);
  step_.load(chunks, queries_, cache_.first_index_column());
  bench_.overwrite(selection_, std::vector(entries_, kWildBlock));
}

void SelectionRunner::launch() {
  bench_.ops().select_blocks(step_.context(), {.qkv = step_.qkv(),
                                               .shape = cache_.shape(),
                                               .step = step_.step(),
                                               .plan = step_.plan(),
                                               .cache = cache_.planes(),
                                               .selection = selection_});
}

void SelectionRunner::check() {
  const AttentionShape& shape = cache_.shape();
  const Selection selection = bench_.download(selection_, entries_);
  double work = 0;
  for (const Chunk& chunk : chunks_) {
    work += 1.0 * (chunk.end - chunk.begin) * chunk.end * queries_.columns;
  }
  constexpr int kMostReported = 3;
  int wrong = 0;
  int row = 0;
  std::span<const std::int32_t> rest = selection;
  for (const auto& [sequence, begin, end, below, above, shared] : chunks_) {
    for (int position = begin; position < end; ++position, ++row) {
      for (std::int64_t head = 0; head < shape.kv_heads; ++head) {
        const std::span list = rest.first(shape.sparse.blocks);
        rest = rest.subspan(list.size());
        std::string fault = fault_of_form(list, position);
        const bool is_edge = position == begin || position + 1 == end;
        if (fault.empty() && (is_edge || random_.chance(kReferenceBudget / work))) {
          const float* query = queries_.row(row) + head * shape.head_dim;
          fault = fault_of_rank(list, position, score_blocks(query, sequence, position));
        }
        if (fault.empty() || ++wrong > kMostReported) continue;
        ADD_FAILURE() << fmt::format(
            "row {}, head {}, at {} in the chunk of sequence {} from {} to {}, has [{}]: {}", row,
            head, position, sequence, begin, end, fmt::join(list, " "), fault);
      }
    }
  }
  EXPECT_EQ(wrong, 0) << "of " << row * shape.kv_heads << " lists";
}

void SelectionRunner::run_and_check(const std::vector<Chunk>& chunks, HostMatrix queries) {
  prepare(chunks, std::move(queries));
  launch();
  check();
}

std::vector<SelectionRunner::Score> SelectionRunner::score_blocks(const float* query, int sequence,
                                                                  int position) const {
  constexpr double kLowest = -std::numeric_limits<double>::infinity();
  const AttentionShape& shape = cache_.shape();
  std::vector<Score> scores(blocks_seen(shape.sparse, position), {kLowest, kLowest});
  for (int key = 0; key <= position; ++key) {
    const float* elements = cache_.index_keys(sequence).row(key);
    double sum = 0;
    double magnitude = 0;
    for (int i = 0; i < shape.head_dim; ++i) {
      const double term = double{query[i]} * elements[i];
      sum += term;
      magnitude += std::abs(term);
    }
    if (!std::isfinite(sum)) return {};
    const double error = options_.is_exact ? 0
                                           : summation_error(shape.head_dim, magnitude) +
                                                 options_.key_error * magnitude;
    Score& score = scores[key / shape.sparse.block_size];
    score = {std::max(score.low, sum - error), std::max(score.high, sum + error)};
  }
  return scores;
}

std::string SelectionRunner::fault_of_form(std::span<const std::int32_t> list, int position) const {
  const SparseShape& sparse = cache_.shape().sparse;
  const int seen = blocks_seen(sparse, position);
  const std::span taken = list.first(std::min(seen, sparse.blocks));
  if (!std::ranges::all_of(taken, [&](int block) { return block >= 0 && block < seen; })) {
    return fmt::format("the first {} must be from 0 to {}", taken.size(), seen - 1);
  }
  if (std::ranges::adjacent_find(taken, std::greater_equal()) != taken.end()) {
    return "the blocks must rise";
  }
  if (std::ranges::count(list, kNoBlock) != std::ssize(list) - std::ssize(taken)) {
    return fmt::format("all after the first {} must be kNoBlock", taken.size());
  }
  for (int block = 0; block < seen; ++block) {
    if (is_forced(sparse, position, block) && !std::ranges::binary_search(taken, block)) {
      return fmt::format("block {} must always be taken", block);
    }
  }
  return {};
}

std::string SelectionRunner::fault_of_rank(std::span<const std::int32_t> list, int position,
                                           std::span<const Score> scores) const {
  for (int left = 0; left < std::ssize(scores); ++left) {
    if (std::ranges::find(list, left) != list.end()) continue;
    for (const int taken : list) {
      if (is_forced(cache_.shape().sparse, position, taken)) continue;
      if (std::pair(scores[left].low, -left) > std::pair(scores[taken].high, -taken)) {
        return fmt::format("block {} scores at least {:.7g}, and block {} at most {:.7g}", left,
                           scores[left].low, taken, scores[taken].high);
      }
    }
  }
  return {};
}

}  // namespace sailfin::harness
