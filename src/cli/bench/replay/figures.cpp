#include "cli/bench/replay/figures.h"

#include <nlohmann/json.hpp>

#include <utility>

#include "core/log.h"

namespace sailfin::bench {

Json cache_figures(const PlayResult& result, const CacheCounts& before, const CacheCounts& after) {
  double input = 0;
  double cached = 0;
  double repeated = 0;
  for (std::size_t index = 0; index < result.load.records.size(); ++index) {
    const RequestRecord& record = result.load.records[index];
    if (!record.error.empty()) continue;
    input += static_cast<double>(record.input_len);
    cached += static_cast<double>(record.cached_tokens);
    repeated += result.repeated_shares[index] * static_cast<double>(record.input_len);
  }
  Json figures = Json::object();
  if (input == 0) return figures;
  figures["ideal_cache_hit_percent"] = 100 * repeated / input;

  const double counted_input = after.prompt_tokens - before.prompt_tokens;
  if (cached > 0) {
    figures["cache_hit_percent"] = 100 * cached / input;
    figures["cache_hit_source"] = "usage";
  } else if (after.cached_tokens && counted_input > 0) {
    const double counted_hits = *after.cached_tokens - before.cached_tokens.value_or(0);
    figures["cache_hit_percent"] = 100 * counted_hits / counted_input;
    figures["cache_hit_source"] = "metrics";
  } else if (repeated > 0) {
    log_warning(
        "The server reports no cache hits, in usage or in /metrics. vLLM needs "
        "--enable-prompt-tokens-details, and SGLang --enable-cache-report");
  }
  return figures;
}

Json user_figures(const std::vector<RequestRecord>& records, bool is_streamed) {
  constexpr double kPercent = 90;
  std::vector<double> token_times;
  std::vector<double> waits;
  for (const RequestRecord& record : records) {
    if (!record.error.empty() || record.output_len == 0) continue;
    token_times.push_back(seconds(record.chunks.back() - record.sent) /
                          static_cast<double>(record.output_len));
    waits.push_back(seconds(record.chunks.front() - record.sent));
  }
  Json figures = Json::object();
  if (token_times.empty()) return figures;
  figures["p90_user_throughput"] = 1 / Sample(std::move(token_times)).percentile(kPercent);
  if (is_streamed) {
    figures["p90_ttft_ms"] = std::milli::den * Sample(std::move(waits)).percentile(kPercent);
  }
  return figures;
}

}  // namespace sailfin::bench
