#include <nlohmann/json.hpp>

#include <memory>
#include <utility>

#include "cli/bench/draft_counts.h"
#include "cli/bench/engine_target.h"
#include "cli/commands/commands.h"
#include "cli/commands/workload_flags.h"
#include "core/error.h"
#include "options/engine_flags.h"
#include "server/metrics/tokens_per_step.h"
#include "server/openai/generation_request.h"
#include "server/request/unsupported_fields.h"

namespace sailfin {
namespace {

struct ThroughputOptions {
  EngineOptions engine;
  bench::WorkloadOptions workload{.dataset = {.name = std::string(bench::kAutoDataset)},
                                  .num_warmups = 16};
  std::string backend = "engine";
  bool skip_warmup = false;
  std::string result_filename;
};

/// By way of the server's parser, so that a field means the same as in `bench serve`.
std::vector<Request> to_engine_requests(const std::vector<bench::BenchRequest>& requests,
                                        const bench::BodyOptions& options, const Engine& engine) {
  std::vector<Request> parsed;
  for (const bench::BenchRequest& request : requests) {
    const Json body = bench::request_body(request, options);
    const JsonField fields(body);
    refuse_unsupported_fields(fields, BodyKind::kCompletion);
    parsed.push_back(std::move(read_completion_request(fields, engine).requests.front()));
  }
  return parsed;
}

int bench_throughput(ThroughputOptions options) {
  if (options.backend != "engine") {
    fail("--backend must be engine, not '{}': `sailfin bench serve` times a server",
         options.backend);
  }
  if (const std::string& name = options.workload.dataset.name; bench::is_replayed(name)) {
    fail("--dataset-name {} needs a server: use `sailfin bench serve`", name);
  }
  if (options.skip_warmup) options.workload.num_warmups = 0;
  const bench::Workload workload(options.workload, options.engine.seed);
  const bench::ResultFile file(options.result_filename, "result-filename", /*appends=*/true);

  check_peer_settings();
  Engine engine(bench::with_speculation_if_asked(options.engine));
  const auto tokenize = [&](std::string_view text, bool add_special_tokens) {
    return engine.tokenize(text, add_special_tokens);
  };
  const auto make_target = [&](const std::vector<bench::BenchRequest>& requests) {
    return bench::make_engine_target(engine,
                                     to_engine_requests(requests, options.workload.body, engine));
  };
  const auto draft_counts = [&] {
    return speculates(engine.info()) ? std::optional(engine.stats()) : std::nullopt;
  };
  const bench::Subject subject{.backend = options.backend,
                               .model_id = options.engine.model,
                               .model = {engine.info().vocab_size, engine.info().max_model_len,
                                         tokenize, engine.info().has_tokenizer},
                               .make_target = make_target,
                               .draft_counts = draft_counts,
                               .is_acceptance_pinned = bench::pins_acceptance(options.engine)};
  return workload.publish(subject, workload.run(subject), "Offline Throughput Benchmark Result",
                          {file});
}

}  // namespace

Command bench_throughput_command() {
  const auto options = std::make_shared<ThroughputOptions>();
  const std::vector<Flag> flags = {
      {"backend", &options->backend, "Only `engine`."},
      {"skip-warmup", &options->skip_warmup, "The same as `--num-warmups 0`."},
      {"result-filename", &options->result_filename, "A file that gains a line of JSON."},
  };
  return {
      .group = "bench",
      .name = "throughput",
      .summary = "Time many requests in the engine, without a server.",
      .flags = with_engine_flags(options->engine, with_workload_flags(options->workload, flags)),
      .run = [options] { return bench_throughput(*options); }};
}

}  // namespace sailfin
