#include "cli/bench/report.h"

#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <array>
#include <optional>
#include <sstream>
#include <utility>

#include "core/error.h"
#include "core/parse_number.h"

namespace sailfin::bench {
namespace {

constexpr double kMilliseconds = 1e3;

// A request's values of each metric, in seconds.

std::vector<double> first_token(const RequestRecord& record) {
  return {seconds(record.chunks.front() - record.sent)};
}

std::vector<double> per_output_token(const RequestRecord& record) {
  if (record.output_len < 2) return {};
  return {seconds(record.chunks.back() - record.chunks.front()) / (record.output_len - 1)};
}

std::vector<double> between_chunks(const RequestRecord& record) {
  std::vector<double> gaps;
  for (std::size_t i = 1; i < record.chunks.size(); ++i) {
    gaps.push_back(seconds(record.chunks[i] - record.chunks[i - 1]));
  }
  return gaps;
}

std::vector<double> end_to_end(const RequestRecord& record) {
  return {seconds(record.chunks.back() - record.sent)};
}

struct Metric {
  std::string_view name;
  std::string_view label;
  std::string_view title;
  std::vector<double> (*values)(const RequestRecord&);
  bool needs_stream = true;
};

constexpr auto kMetrics = std::to_array<Metric>({
    {"ttft", "TTFT", "Time to First Token", first_token},
    {"tpot", "TPOT", "Time per Output Token (excl. 1st token)", per_output_token},
    {"itl", "ITL", "Inter-token Latency", between_chunks},
    {"e2el", "E2EL", "End-to-end Latency", end_to_end, /*needs_stream=*/false},
});

/// The table's first rows: a label, and a key of the summary. Scripts search for these labels.
constexpr auto kTotals = std::to_array<std::pair<const char*, const char*>>({
    {"Successful requests", "completed"},
    {"Failed requests", "failed"},
    {"Unfinished requests", "unfinished"},
    {"Benchmark duration (s)", "duration"},
    {"Total input tokens", "total_input_tokens"},
    {"Total cached input tokens", "total_cached_tokens"},
    {"Total generated tokens", "total_output_tokens"},
    {"Request throughput (req/s)", "request_throughput"},
    {"Request goodput (req/s)", "request_goodput"},
    {"Input token throughput (tok/s)", "input_throughput"},
    {"Output token throughput (tok/s)", "output_throughput"},
    {"Total token throughput (tok/s)", "total_token_throughput"},
    {"Peak concurrent requests", "max_concurrent_requests"},
});

/// A replay's, with the throughput that they are read against.
constexpr auto kReplayFigures = std::to_array<std::pair<const char*, const char*>>({
    {"Live conversations", "live_conversations"},
    {"Cache hit rate (%)", "cache_hit_percent"},
    {"Hit rate that the prompts allow (%)", "ideal_cache_hit_percent"},
    {"Throughput, in and out (tok/s)", "total_token_throughput"},
    {"P90 speed of a user (tok/s)", "p90_user_throughput"},
    {"P90 wait for the first token (ms)", "p90_ttft_ms"},
});

/// The labels of `vllm bench serve`.
constexpr auto kDraftFigures = std::to_array<std::pair<const char*, const char*>>({
    {"Acceptance rate (%)", "spec_decode_acceptance_rate"},
    {"Acceptance length", "spec_decode_acceptance_length"},
    {"Drafts", "spec_decode_num_drafts"},
    {"Draft tokens", "spec_decode_draft_tokens"},
    {"Accepted tokens", "spec_decode_accepted_tokens"},
});

const Metric* find_metric(std::string_view name) {
  const auto* found = std::ranges::find(kMetrics, name, &Metric::name);
  return found == kMetrics.end() ? nullptr : found;
}

std::vector<std::string> split_at_commas(const std::string& text) {
  std::vector<std::string> items;
  std::istringstream stream(text);
  for (std::string item; std::getline(stream, item, ',');) items.push_back(item);
  return items;
}

int peak_concurrency(const std::vector<const RequestRecord*>& records) {
  std::vector<std::pair<Clock::time_point, int>> changes;
  for (const RequestRecord* record : records) {
    changes.insert(changes.end(), {{record->sent, 1}, {record->chunks.back(), -1}});
  }
  std::ranges::sort(changes);
  int open = 0;
  int peak = 0;
  for (const auto& [time, change] : changes) peak = std::max(peak, open += change);
  return peak;
}

void add_totals(const std::vector<const RequestRecord*>& records, double duration, Json& summary) {
  std::int64_t input = 0;
  std::int64_t cached = 0;
  std::int64_t output = 0;
  for (const RequestRecord* record : records) {
    input += record->input_len;
    cached += record->cached_tokens;
    output += record->output_len;
  }
  // Where vLLM and SGLang name a figure differently, it has both names.
  const auto add = [&](std::initializer_list<const char*> keys, const Json& value) {
    for (const char* key : keys) summary[key] = value;
  };
  add({"duration", "total_latency"}, duration);
  add({"completed", "successful_requests"}, records.size());
  add({"total_input_tokens"}, input);
  add({"total_cached_tokens"}, cached);
  add({"total_output_tokens"}, output);
  add({"request_throughput"}, records.size() / duration);
  add({"input_throughput"}, input / duration);
  add({"output_throughput"}, output / duration);
  add({"total_token_throughput", "total_throughput"}, (input + output) / duration);
  add({"max_concurrent_requests"}, peak_concurrency(records));
}

void add_requests(const LoadResult& result, bool is_detailed, Json& summary) {
  for (const RequestRecord& record : result.records) {
    const bool is_good = record.error.empty();
    summary["input_lens"].push_back(record.input_len);
    summary["output_lens"].push_back(is_good ? record.output_len : 0);
    if (!is_detailed) continue;
    summary["start_times"].push_back(seconds(record.sent - result.start));
    summary["ttfts"].push_back(is_good ? first_token(record).front() : 0);
    summary["itls"].push_back(between_chunks(record));
    summary["generated_texts"].push_back(record.text);
    summary["errors"].push_back(record.error);
  }
}

}  // namespace

Report::Report(const ReportOptions& options, bool is_streamed)
    : is_streamed_(is_streamed), is_detailed_(options.save_detailed) {
  for (const std::string& name : split_at_commas(options.percentile_metrics)) {
    if (find_metric(name) == nullptr) {
      fail("--percentile-metrics takes ttft, tpot, itl and e2el, not '{}'", name);
    }
    shown_metrics_.insert(name);
  }
  for (const std::string& text : split_at_commas(options.metric_percentiles)) {
    const std::optional<double> percent = parse_non_negative<double>(text);
    if (!percent || *percent > 100) {
      fail("--metric-percentiles takes numbers from 0 to 100, such as 90,99, not '{}'", text);
    }
    percentiles_.push_back(*percent);
  }
  for (const std::string& goal : options.goodput) {
    const std::size_t colon = goal.find(':');
    const Metric* metric = find_metric(goal.substr(0, colon));
    const std::optional<double> limit = parse_non_negative<double>(goal.substr(colon + 1));
    if (metric == nullptr || !limit) {
      fail("--goodput takes a metric and milliseconds, such as ttft:200 or tpot:20, not '{}'",
           goal);
    }
    if (metric->needs_stream && !is_streamed) fail("--goodput {} needs streamed replies", goal);
    goals_.emplace(metric->name, *limit);
  }
}

Json Report::summarize(const LoadResult& result) const {
  std::vector<const RequestRecord*> good;
  for (const RequestRecord& record : result.records) {
    if (record.error.empty()) good.push_back(&record);
  }
  Json summary = {{"failed", result.records.size() - good.size()}};
  add_totals(good, result.duration, summary);
  if (!goals_.empty()) {
    const auto is_within = [&](const RequestRecord* record) { return meets_goals(*record); };
    summary["request_goodput"] = std::ranges::count_if(good, is_within) / result.duration;
  }
  add_latencies(good, summary);
  add_requests(result, is_detailed_, summary);
  return summary;
}

bool Report::meets_goals(const RequestRecord& record) const {
  for (const auto& [name, limit] : goals_) {
    for (const double value : find_metric(name)->values(record)) {
      if (value * kMilliseconds > limit) return false;
    }
  }
  return true;
}

void Report::add_latencies(const std::vector<const RequestRecord*>& records, Json& summary) const {
  for (const Metric& metric : kMetrics) {
    std::vector<double> values;
    for (const RequestRecord* record : records) {
      for (const double value : metric.values(*record)) values.push_back(value * kMilliseconds);
    }
    if (values.empty() || (metric.needs_stream && !is_streamed_)) continue;
    const Sample sample(std::move(values));
    const auto add = [&](std::string_view figure, double value) {
      summary[fmt::format("{}_{}_ms", figure, metric.name)] = value;
      if (metric.name == "e2el") summary[fmt::format("{}_e2e_latency_ms", figure)] = value;
    };
    add("mean", sample.mean());
    add("median", sample.median());
    add("std", sample.standard_deviation());
    for (const double percent : percentiles_) {
      add(fmt::format("p{:g}", percent), sample.percentile(percent));
    }
  }
}

std::string Report::table(const Json& summary, std::string_view title) const {
  constexpr int kWidth = 50;
  std::string text = fmt::format("{:=^{}}\n", fmt::format(" {} ", title), kWidth);
  const auto add_row = [&](const std::string& label, const std::string& key) {
    if (!summary.contains(key)) return;
    const Json& value = summary[key];
    text += fmt::format("{:<40} {:.{}f}\n", label + ':', value.get<double>(),
                        value.is_number_float() ? 2 : 0);
  };
  for (const auto& [label, key] : kTotals) add_row(label, key);
  for (const Metric& metric : kMetrics) {
    const auto key = [&](std::string_view figure) {
      return fmt::format("{}_{}_ms", figure, metric.name);
    };
    if (!shown_metrics_.contains(metric.name) || !summary.contains(key("mean"))) continue;
    text += fmt::format("{:-^{}}\n", metric.title, kWidth);
    add_row(fmt::format("Mean {} (ms)", metric.label), key("mean"));
    add_row(fmt::format("Median {} (ms)", metric.label), key("median"));
    for (const double percent : percentiles_) {
      add_row(fmt::format("P{:g} {} (ms)", percent, metric.label),
              key(fmt::format("p{:g}", percent)));
    }
  }
  if (summary.contains("tokens_per_step")) {
    text += fmt::format("{:-^{}}\n", "Speculative Decoding", kWidth);
    add_row(summary.contains("is_acceptance_pinned") ? "Tokens a step (pinned)" : "Tokens a step",
            "tokens_per_step");
    for (const auto& [label, key] : kDraftFigures) add_row(label, key);
  }
  if (summary.contains("live_conversations")) {
    text += fmt::format("{:-^{}}\n", "Conversations", kWidth);
    for (const auto& [label, key] : kReplayFigures) add_row(label, key);
  }
  return text + std::string(kWidth, '=') + '\n';
}

}  // namespace sailfin::bench
