#include "cli/bench/workload.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <utility>

#include "cli/bench/draft_counts.h"
#include "core/error.h"
#include "core/log.h"

namespace sailfin::bench {
namespace {

bool has_failed(const RequestRecord& record) { return !record.error.empty(); }

/// Benchmarks disagree on what their length flags mean, so this says what they came to here.
void print_lengths(std::string_view label, const std::vector<RequestRecord>& records,
                   std::int64_t RequestRecord::* length) {
  std::vector<double> values;
  for (const RequestRecord& record : records) {
    if (!has_failed(record)) values.push_back(record.*length);
  }
  if (values.empty()) return;
  const Sample sample(std::move(values));
  fmt::print("{} lengths: min {:.0f}, median {:.0f}, mean {:.1f}, max {:.0f}\n", label,
             sample.percentile(0), sample.median(), sample.mean(), sample.percentile(100));
}

void check_fit(const std::vector<BenchRequest>& requests, std::optional<int> max_model_len) {
  for (const BenchRequest& request : requests) {
    if (max_model_len && std::ssize(request.prompt) + request.output_len > *max_model_len) {
      fail("a request of {} tokens in and {} out does not fit in --max-model-len {}",
           request.prompt.size(), request.output_len, *max_model_len);
    }
  }
}

}  // namespace

Workload::Workload(WorkloadOptions options, std::int64_t seed)
    : options_(std::move(options)), seed_(seed), report_(options_.report, options_.body.stream) {
  check(options_.body);
  check(options_.load);
  if (options_.num_warmups < 0) {
    fail("--num-warmups must be at least 0, not {}", options_.num_warmups);
  }
  for (const std::string& pair : options_.metadata) split_pair(pair, "metadata");
  check(options_.dataset);
}

Measurement Workload::run(const Subject& subject) const {
  const DatasetOptions dataset = settle(options_.dataset, subject.model);
  std::vector<BenchRequest> requests = make_requests(dataset, subject.model, seed_);
  check_fit(requests, subject.model.max_model_len);
  warm_up(subject, requests);
  const std::optional<EngineStats> before = subject.draft_counts();
  LoadResult result = run_load(*subject.make_target(std::move(requests)), options_.load, seed_);
  const std::optional<EngineStats> after = before ? subject.draft_counts() : std::nullopt;
  return {dataset.name, std::move(result),
          after ? draft_figures(*before, *after, subject.is_acceptance_pinned) : Json::object()};
}

int Workload::publish(const Subject& subject, const Measurement& measurement,
                      std::string_view title, const std::vector<ResultFile>& files) const {
  const LoadResult& result = measurement.result;
  Json record = settings(subject, measurement.dataset_name);
  record.update(report_.summarize(result));
  record.update(measurement.figures);
  print_lengths("Input", result.records, &RequestRecord::input_len);
  print_lengths("Output", result.records, &RequestRecord::output_len);
  fmt::print("{}", report_.table(record, title));
  std::fflush(stdout);
  for (const ResultFile& file : files) file.write(record);

  const auto failure = std::ranges::find_if(result.records, has_failed);
  if (failure == result.records.end()) return EXIT_SUCCESS;
  log_error("{} of {} requests failed. The first: {}", record["failed"].get<int>(),
            result.records.size(), failure->error);
  return EXIT_FAILURE;
}

void Workload::warm_up(const Subject& subject, const std::vector<BenchRequest>& requests) const {
  const auto target = subject.make_target(
      make_warm_ups(requests, options_.num_warmups, subject.model.vocab_size, seed_));
  const LoadOptions at_once{.max_concurrency = options_.load.max_concurrency,
                            .shows_progress = false};
  for (const RequestRecord& record : run_load(*target, at_once, seed_).records) {
    if (has_failed(record)) fail("the warm-up failed: {}", record.error);
  }
  if (subject.after_warm_up) subject.after_warm_up();
}

Json Workload::settings(const Subject& subject, const std::string& dataset_name) const {
  const LoadOptions& load = options_.load;
  // JSON has no infinity. vLLM writes it like this.
  const auto number = [](double value) { return std::isinf(value) ? Json("inf") : Json(value); };
  Json record = {{"label", options_.label},
                 {"backend", subject.backend},
                 {"model_id", subject.model_id},
                 {"dataset_name", dataset_name},
                 {"seed", seed_},
                 {"request_rate", number(load.request_rate)},
                 {"burstiness", number(load.burstiness)},
                 {"max_concurrency", load.max_concurrency ? Json(*load.max_concurrency) : Json()}};
  for (const std::string& pair : options_.metadata) {
    const auto [key, value] = split_pair(pair, "metadata");
    record[key] = value;
  }
  return record;
}

std::pair<std::string, std::string> split_pair(const std::string& text, std::string_view flag) {
  const std::size_t equals = text.find('=');
  if (equals == 0 || equals == std::string::npos)
    fail("--{} takes KEY=VALUE, not '{}'", flag, text);
  return {text.substr(0, equals), text.substr(equals + 1)};
}

}  // namespace sailfin::bench
