#include "cli/bench/draft_counts.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <map>
#include <string_view>

#include "cli/bench/metrics_page.h"
#include "core/parse_number.h"
#include "engine/config/speculation.h"
#include "options/compat/variables.h"
#include "server/metrics/tokens_per_step.h"

namespace sailfin::bench {
namespace {

constexpr std::string_view kPrefix = "vllm:spec_decode_num_";
// A server's page must not size a vector, or overflow a sum.
constexpr std::size_t kMostPositions = 1024;
constexpr double kLargestCount = 1e15;

std::optional<std::size_t> position_of(std::string_view line) {
  constexpr std::string_view kLabel = "position=\"";
  const std::size_t label = line.rfind(kLabel);
  if (label == std::string_view::npos) return std::nullopt;
  line.remove_prefix(label + kLabel.size());
  const auto position = parse_number<std::size_t>(line.substr(0, line.find('"')));
  return position < kMostPositions ? position : std::nullopt;
}

}  // namespace

EngineOptions with_speculation_if_asked(EngineOptions options) {
  if (options.speculative_config.empty()) options.speculative_config = "none";
  return options;
}

bool pins_acceptance(const EngineOptions& options) {
  return read_speculation(with_foreign_variables(options)).is_pinned();
}

std::optional<EngineStats> read_draft_counts(const std::string& metrics) {
  std::map<std::string, double> sums;
  std::vector<double> by_position;
  for (const auto& [full_name, line, value] : read_samples(metrics)) {
    if (!full_name.starts_with(kPrefix)) continue;
    const std::string name(full_name.substr(kPrefix.size()));
    sums[name] += value;
    const auto position = position_of(line);
    if (name != "accepted_tokens_per_pos_total" || !position) continue;
    by_position.resize(std::max(by_position.size(), *position + 1));
    by_position[*position] += value;
  }
  if (!sums.contains("drafts_total")) return std::nullopt;
  const auto count = [](double sum) {
    return static_cast<std::int64_t>(std::min(sum, kLargestCount));
  };
  // vLLM does not count the steps that had no drafts.
  sums.try_emplace("steps_total", sums["drafts_total"]);
  EngineStats stats = {.drafts = count(sums["drafts_total"]),
                       .draft_tokens = count(sums["draft_tokens_total"]),
                       .accepted_tokens = count(sums["accepted_tokens_total"]),
                       .decode_steps = count(sums["steps_total"])};
  for (const double sum : by_position) stats.accepted_tokens_by_position.push_back(count(sum));
  return stats;
}

Json draft_figures(const EngineStats& before, const EngineStats& after, bool is_pinned) {
  Json figures = Json::object();
  const std::optional<double> tokens = tokens_per_step(after, before);
  if (!tokens) return figures;
  figures["tokens_per_step"] = *tokens;
  if (is_pinned) figures["is_acceptance_pinned"] = true;

  const std::int64_t drafts = after.drafts - before.drafts;
  const std::int64_t drafted = after.draft_tokens - before.draft_tokens;
  const std::int64_t accepted = after.accepted_tokens - before.accepted_tokens;
  if (drafts <= 0 || drafted <= 0) return figures;
  const auto ratio = [](std::int64_t part, std::int64_t whole) {
    return static_cast<double>(part) / static_cast<double>(whole);
  };
  figures["spec_decode_acceptance_rate"] = 100 * ratio(accepted, drafted);
  figures["spec_decode_acceptance_length"] = 1 + ratio(accepted, drafts);
  figures["spec_decode_num_drafts"] = drafts;
  figures["spec_decode_draft_tokens"] = drafted;
  figures["spec_decode_accepted_tokens"] = accepted;
  std::vector<std::int64_t> earlier = before.accepted_tokens_by_position;
  earlier.resize(after.accepted_tokens_by_position.size());
  Json& rates = figures["spec_decode_per_position_acceptance_rates"] = Json::array();
  for (std::size_t position = 0; position < earlier.size(); ++position) {
    rates.push_back(ratio(after.accepted_tokens_by_position[position] - earlier[position], drafts));
  }
  return figures;
}

}  // namespace sailfin::bench
