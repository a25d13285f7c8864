#include "engine/total_stats.h"

#include <algorithm>
#include <functional>
#include <utility>

namespace sailfin {

EngineStats total_of(std::vector<EngineStats> by_dp_rank) {
  if (by_dp_rank.size() == 1) return std::move(by_dp_rank.front());
  EngineStats total;
  for (const EngineStats& stats : by_dp_rank) {
    total.running += stats.running;
    total.waiting += stats.waiting;
    total.kv_cache_usage += stats.kv_cache_usage / by_dp_rank.size();
    total.preemptions += stats.preemptions;
    total.host_wait_seconds = std::max(total.host_wait_seconds, stats.host_wait_seconds);
    total.tbo_split_steps += stats.tbo_split_steps;
    total.shared_prefix_steps += stats.shared_prefix_steps;
    total.late_masks += stats.late_masks;
    total.drafts += stats.drafts;
    total.draft_tokens += stats.draft_tokens;
    total.accepted_tokens += stats.accepted_tokens;
    total.decode_steps += stats.decode_steps;
    total.step_tokens += stats.step_tokens;
    total.encoded_image_tokens += stats.encoded_image_tokens;
    total.queried_tokens += stats.queried_tokens;
    total.device_hit_tokens += stats.device_hit_tokens;
    total.cancelled_loads += stats.cancelled_loads;
    total.host_hit_tokens += stats.host_hit_tokens;
    total.host_cache_pinned += stats.host_cache_pinned / by_dp_rank.size();
    total.host_cache_resident += stats.host_cache_resident / by_dp_rank.size();
    total.host_cache_usage += stats.host_cache_usage / by_dp_rank.size();
    for (const auto way : {&EngineStats::saved, &EngineStats::loaded}) {
      (total.*way).bytes += (stats.*way).bytes;
      (total.*way).seconds += (stats.*way).seconds;
    }
    for (const auto names : {&EngineStats::running_loras, &EngineStats::waiting_loras}) {
      (total.*names).insert((total.*names).end(), (stats.*names).begin(), (stats.*names).end());
    }
    std::vector<std::int64_t>& steps = total.steps_by_tokens;
    steps.resize(std::max(steps.size(), stats.steps_by_tokens.size()));
    std::ranges::transform(stats.steps_by_tokens, steps, steps.begin(), std::plus());
    std::vector<std::int64_t>& accepted = total.accepted_tokens_by_position;
    accepted.resize(stats.accepted_tokens_by_position.size());
    std::ranges::transform(accepted, stats.accepted_tokens_by_position, accepted.begin(),
                           std::plus());
  }
  total.by_dp_rank = std::move(by_dp_rank);
  return total;
}

}  // namespace sailfin
