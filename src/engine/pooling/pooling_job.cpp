#include "engine/pooling/pooling_job.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <numeric>
#include <span>
#include <utility>

namespace sailfin {
namespace {

double dot(std::span<const float> first, std::span<const float> second) {
  return std::transform_reduce(first.begin(), first.end(), second.begin(), 0.0, std::plus(),
                               [](double a, double b) { return a * b; });
}

void normalize(std::span<float> values) {
  // As in PyTorch, zeros stay zeros.
  constexpr double kShortest = 1e-12;
  const double factor = 1 / std::max(std::sqrt(dot(values, values)), kShortest);
  for (float& value : values) value = static_cast<float>(value * factor);
}

/// Of each document's embedding with its query's.
PoolingResult cosines_of(const PoolingResult& embeddings, std::size_t queries) {
  PoolingResult scores = {.width = 1};
  for (std::size_t text = queries; text < embeddings.tokens.size(); ++text) {
    const std::size_t query = queries == 1 ? 0 : text - queries;
    scores.values.push_back(
        static_cast<float>(dot(embeddings.values_of(query), embeddings.values_of(text))));
    std::vector<TokenId>& both = scores.tokens.emplace_back(embeddings.tokens[query]);
    both.insert(both.end(), embeddings.tokens[text].begin(), embeddings.tokens[text].end());
  }
  return scores;
}

}  // namespace

PoolingResult finish_job(PoolingJob& job, std::vector<float> values) {
  if (!std::ranges::all_of(values, [](float value) { return std::isfinite(value); })) {
    return {.error =
                "the model's output for a text is not finite; if its type is float16, start "
                "with --dtype bfloat16"};
  }
  for (std::size_t first = 0; first < values.size(); first += job.width) {
    if (job.normalizes) normalize(std::span(values).subspan(first, job.width));
    if (job.takes_sigmoid) values[first] = 1 / (1 + std::exp(-values[first]));
  }
  PoolingResult result = {.width = job.width, .values = std::move(values)};
  for (PoolingText& text : job.texts) result.tokens.push_back(std::move(text.tokens));
  if (job.queries > 0) return cosines_of(result, job.queries);
  return result;
}

}  // namespace sailfin
