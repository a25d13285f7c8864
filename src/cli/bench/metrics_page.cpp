#include "cli/bench/metrics_page.h"

#include <algorithm>
#include <initializer_list>

#include "core/parse_number.h"

namespace sailfin::bench {

std::vector<MetricSample> read_samples(std::string_view page) {
  std::vector<MetricSample> samples;
  while (!page.empty()) {
    const std::string_view line = page.substr(0, page.find('\n'));
    page.remove_prefix(std::min(line.size() + 1, page.size()));
    const auto value = parse_non_negative<double>(line.substr(line.rfind(' ') + 1));
    if (value) samples.push_back({line.substr(0, line.find_first_of("{ ")), line, *value});
  }
  return samples;
}

CacheCounts read_cache_counts(std::string_view page) {
  const std::vector<MetricSample> samples = read_samples(page);
  const auto sum_of = [&](std::initializer_list<std::string_view> names) {
    std::optional<double> sum;
    for (const MetricSample& sample : samples) {
      if (std::ranges::count(names, sample.name) > 0) sum = sum.value_or(0) + sample.value;
    }
    return sum;
  };
  // Where vLLM has this counter, it covers the two that follow.
  std::optional<double> cached = sum_of({"vllm:prompt_tokens_cached_total"});
  if (!cached) {
    cached = sum_of({"vllm:prefix_cache_hits_total", "vllm:external_prefix_cache_hits_total",
                     "sglang:cached_tokens_total"});
  }
  return {sum_of({"vllm:prompt_tokens_total", "sglang:prompt_tokens_total"}).value_or(0), cached};
}

}  // namespace sailfin::bench
