#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace sailfin::bench {

/// A line of a page of Prometheus metrics. It points into the page.
struct MetricSample {
  std::string_view name;
  std::string_view line;
  double value = 0;
};

/// Those whose value is a number of at least 0.
std::vector<MetricSample> read_samples(std::string_view page);

/// Tokens of prompts since a server started.
struct CacheCounts {
  double prompt_tokens = 0;
  /// From any tier. Nothing if the page has no such counter.
  std::optional<double> cached_tokens;
};

/// From a page of Sailfin's, vLLM's or SGLang's, summed over all labels.
CacheCounts read_cache_counts(std::string_view page);

}  // namespace sailfin::bench
