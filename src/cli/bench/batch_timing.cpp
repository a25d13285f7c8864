#include "cli/bench/batch_timing.h"

#include <algorithm>
#include <utility>

#include "cli/bench/dataset.h"
#include "cli/bench/engine_target.h"
#include "core/error.h"
#include "server/metrics/tokens_per_step.h"

namespace sailfin::bench {
namespace {

constexpr int kWarmUpOutputLen = 32;

std::vector<RequestRecord> run_batch(Engine& engine, const BatchShape& shape,
                                     std::mt19937_64& random) {
  const EngineInfo& info = engine.info();
  std::vector<Request> requests;
  for (const std::int64_t length : reply_lengths(shape, info.max_num_batched_tokens)) {
    // The explicit penalties keep the model's generation_config.json out of the figures.
    const SamplingParams greedy{.temperature = 0,
                                .repetition_penalty = 1,
                                .presence_penalty = 0,
                                .frequency_penalty = 0,
                                .max_tokens = length,
                                .ignore_eos = true};
    requests.push_back({random_tokens(shape.input_len, info.vocab_size, random), greedy});
  }

  const std::int64_t preemptions = engine.stats().preemptions;
  const auto target = make_engine_target(engine, std::move(requests));
  LoadResult result = run_load(*target, {.shows_progress = false}, /*seed=*/0);
  for (const RequestRecord& record : result.records) {
    if (!record.error.empty()) fail("the batch failed: {}", record.error);
  }
  if (engine.stats().preemptions != preemptions) {
    fail("the batch outgrew the KV cache: use a smaller one, or give the cache more room");
  }
  return std::move(result.records);
}

double duration_of(std::span<const RequestRecord> records) {
  double longest = 0;
  for (const RequestRecord& record : records) {
    longest = std::max(longest, seconds(record.chunks.back() - record.sent));
  }
  return longest;
}

BatchShape with_output_len(BatchShape shape, int most) {
  shape.output_len = std::min(shape.output_len, most);
  return shape;
}

}  // namespace

std::vector<std::int64_t> reply_lengths(const BatchShape& shape, int step_tokens) {
  std::vector<std::int64_t> lengths(shape.batch_size, shape.output_len);
  if (shape.output_len == 1) return lengths;

  // Each step gives one token to every request that decodes, and the rest to prompts, in order.
  std::vector<std::int64_t> first_token_steps;
  std::int64_t prefilled = 0;
  for (std::int64_t step = 0; first_token_steps.size() < lengths.size(); ++step) {
    prefilled += step_tokens - std::ssize(first_token_steps);
    first_token_steps.resize(std::min<std::size_t>(prefilled / shape.input_len, lengths.size()),
                             step);
  }
  for (std::size_t i = 0; i < lengths.size(); ++i) {
    lengths[i] += first_token_steps.back() - first_token_steps[i];
  }
  return lengths;
}

std::vector<double> whole_batch_steps(std::span<const RequestRecord> records) {
  Clock::time_point all_begun = Clock::time_point::min();
  Clock::time_point first_end = Clock::time_point::max();
  for (const RequestRecord& record : records) {
    all_begun = std::max(all_begun, record.chunks.front());
    first_end = std::min(first_end, record.chunks.back());
  }
  // A step's tokens come one by one, so the gap that spans `first_end` is a whole step too.
  const std::vector<Clock::time_point>& times = records.back().chunks;
  std::vector<double> steps;
  for (std::size_t i = 1; i < times.size(); ++i) {
    if (times[i] > all_begun && times[i - 1] < first_end) {
      steps.push_back(seconds(times[i] - times[i - 1]));
    }
  }
  return steps;
}

BatchTiming time_batch(Engine& engine, const BatchShape& shape, std::mt19937_64& random) {
  run_batch(engine, with_output_len(shape, kWarmUpOutputLen), random);

  // With replies of one token, no decoding shares the prefill's steps or is launched behind them.
  std::vector<RequestRecord> records = run_batch(engine, with_output_len(shape, 1), random);
  BatchTiming timing{.prefill = duration_of(records)};
  if (shape.output_len > 1) {
    const EngineStats before = engine.stats();
    records = run_batch(engine, shape, random);
    const EngineStats after = engine.stats();
    timing.host_wait = after.host_wait_seconds - before.host_wait_seconds;
    if (speculates(engine.info())) timing.tokens_per_step = tokens_per_step(after, before);
    std::vector<double> steps = whole_batch_steps(records);
    if (steps.empty()) fail("the batch never decoded as a whole: raise --output-len");
    timing.median_decode = Sample(std::move(steps)).median();
  }
  timing.total = duration_of(records);
  for (const RequestRecord& record : records) {
    timing.total_tokens += record.input_len + record.output_len;
  }
  return timing;
}

}  // namespace sailfin::bench
