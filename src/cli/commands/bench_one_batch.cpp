#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <cstdlib>
#include <limits>
#include <memory>

#include "cli/bench/batch_timing.h"
#include "cli/bench/draft_counts.h"
#include "cli/bench/result_file.h"
#include "cli/commands/commands.h"
#include "core/error.h"
#include "core/log.h"
#include "core/math.h"
#include "options/engine_flags.h"

namespace sailfin {
namespace {

using bench::BatchShape;
using bench::BatchTiming;

/// Larger steps are no faster, and their workspace takes memory from the KV cache.
constexpr std::int64_t kMaxStepTokens = 32768;

struct BenchOptions {
  EngineOptions engine{.enable_prefix_caching = false};
  std::vector<int> batch_sizes{1};
  std::vector<int> input_lens{1024};
  std::vector<int> output_lens{16};
  std::string run_name = "default";
  std::string result_filename = "result.jsonl";
};

std::vector<BatchShape> cases_of(const BenchOptions& options) {
  std::vector<BatchShape> cases;
  for (const int batch_size : options.batch_sizes) {
    for (const int input_len : options.input_lens) {
      for (const int output_len : options.output_lens) {
        cases.push_back({batch_size, input_len, output_len});
      }
    }
  }
  return cases;
}

/// Sets the limits that the user left open so that the largest case runs as one batch.
EngineOptions engine_options_for(const BenchOptions& options) {
  const std::int64_t batch = std::ranges::max(options.batch_sizes);
  const std::int64_t input = std::ranges::max(options.input_lens);
  EngineOptions engine = bench::with_speculation_if_asked(options.engine);
  if (!engine.max_num_seqs) engine.max_num_seqs = batch;
  if (!engine.max_num_batched_tokens) {
    engine.max_num_batched_tokens = std::max(batch, std::min(batch * input, kMaxStepTokens));
  }
  if (!engine.max_model_len) {
    std::int64_t length = input + std::ranges::max(options.output_lens);
    for (const BatchShape& shape : cases_of(options)) {
      if (shape.batch_size > *engine.max_num_batched_tokens) continue;
      length = std::max(
          length, shape.input_len + reply_lengths(shape, *engine.max_num_batched_tokens).front());
    }
    engine.max_model_len = std::min<std::int64_t>(length, std::numeric_limits<int>::max());
  }
  return engine;
}

/// Why the whole batch cannot run at once, in which case its figures would mislead.
std::optional<std::string> obstacle_to(const BatchShape& shape, const EngineInfo& info) {
  if (shape.batch_size > info.max_num_seqs) {
    return fmt::format("it is wider than --max-num-seqs {}", info.max_num_seqs);
  }
  if (shape.batch_size > info.max_num_batched_tokens) {
    return fmt::format("it is wider than --max-num-batched-tokens {}", info.max_num_batched_tokens);
  }
  std::int64_t needed = 0;
  for (const std::int64_t reply_len : reply_lengths(shape, info.max_num_batched_tokens)) {
    const std::int64_t length = shape.input_len + reply_len;
    if (length > info.max_model_len) {
      return fmt::format("it needs {} tokens, and --max-model-len is {}", length,
                         info.max_model_len);
    }
    // The last token is never fed back, so it takes no room.
    needed += round_up(length - 1, info.block_size);
  }
  if (needed > info.kv_cache_tokens) {
    return fmt::format("it needs a KV cache of {} tokens, and there is room for {}", needed,
                       info.kv_cache_tokens);
  }
  return std::nullopt;
}

/// The keys are those of SGLang's bench_one_batch: seconds, and tokens a second.
Json record_of(const BenchOptions& options, const BatchShape& shape, const BatchTiming& timing) {
  const double batch = shape.batch_size;
  Json record = {{"run_name", options.run_name},
                 {"batch_size", shape.batch_size},
                 {"input_len", shape.input_len},
                 {"output_len", shape.output_len},
                 {"prefill_latency", timing.prefill},
                 {"prefill_throughput", batch * shape.input_len / timing.prefill}};
  if (timing.median_decode) {
    record["median_decode_latency"] = *timing.median_decode;
    record["median_decode_throughput"] =
        batch * timing.tokens_per_step.value_or(1) / *timing.median_decode;
    record["host_wait_latency"] = timing.host_wait;
  }
  if (timing.tokens_per_step) {
    record["tokens_per_step"] = *timing.tokens_per_step;
    if (bench::pins_acceptance(options.engine)) record["is_acceptance_pinned"] = true;
  }
  record["total_latency"] = timing.total;
  record["overall_throughput"] = timing.total_tokens / timing.total;
  return record;
}

std::string describe(const BatchShape& shape) {
  return fmt::format("batch {}, input {}, output {}", shape.batch_size, shape.input_len,
                     shape.output_len);
}

void print_record(const BatchShape& shape, const Json& record) {
  constexpr double kMilliseconds = 1e3;
  const auto print_row = [&](const char* label, const char* latency, const char* throughput) {
    if (!record.contains(latency)) return;
    fmt::print("  {:<14}{:>12.3f} ms{:>14.1f} tokens/s\n", label,
               record[latency].get<double>() * kMilliseconds, record[throughput].get<double>());
  };
  fmt::print("{}\n", describe(shape));
  print_row("prefill", "prefill_latency", "prefill_throughput");
  print_row("median decode", "median_decode_latency", "median_decode_throughput");
  print_row("total", "total_latency", "overall_throughput");
  if (record.contains("tokens_per_step")) {
    fmt::print("  {:<14}{:>12.3f}{}\n", "tokens a step", record["tokens_per_step"].get<double>(),
               record.contains("is_acceptance_pinned") ? " (pinned)" : "");
  }
  std::fflush(stdout);
}

int bench_one_batch(const BenchOptions& options) {
  const bench::ResultFile file(options.result_filename, "result-filename", /*appends=*/true);
  check_peer_settings();
  Engine engine(engine_options_for(options));
  std::mt19937_64 random(options.engine.seed);
  int status = EXIT_SUCCESS;
  for (const BatchShape& shape : cases_of(options)) {
    if (const auto obstacle = obstacle_to(shape, engine.info())) {
      log_error("Cannot run {}: {}", describe(shape), *obstacle);
      status = EXIT_FAILURE;
      continue;
    }
    const Json record = record_of(options, shape, time_batch(engine, shape, random));
    print_record(shape, record);
    file.write(record);
  }
  return status;
}

}  // namespace

Command bench_one_batch_command() {
  const auto options = std::make_shared<BenchOptions>();
  const std::vector<Flag> flags = {
      {"batch-size", &options->batch_sizes, "Requests in the batch."},
      {"input-len", &options->input_lens, "Tokens in each prompt.", {"input"}},
      {"output-len", &options->output_lens, "Tokens in each reply.", {"output"}},
      {"run-name", &options->run_name, "A label for the records."},
      {"result-filename", &options->result_filename,
       "The file that gains a line of JSON for each case. Empty for none."},
  };
  return {.group = "bench",
          .name = "one-batch",
          .summary = "Time the prefill and decode steps of one batch, without a server.",
          .flags = with_engine_flags(options->engine, flags),
          .run = [options] { return bench_one_batch(*options); }};
}

}  // namespace sailfin
