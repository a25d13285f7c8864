#include "engine/memory/memory_forecast.h"

#include <algorithm>
#include <map>

#include "backends/cpu/host.h"
#include "core/error.h"
#include "engine/memory/host_tier_plan.h"
#include "engine/worker/runner.h"

namespace sailfin {
namespace {

CacheSpec cache_spec_of(const PlannedRank& rank, const ModelSpec& config,
                        const Settings& settings) {
  return Runner::cache_spec(*rank.planner, config, settings,
                            settings.layout.partition_of(rank.number));
}

RankForecast forecast_rank(const PlannedRank& rank, const ModelSpec& config,
                           const Settings& settings) {
  const Partition partition = settings.layout.partition_of(rank.number);
  const Range local = settings.layout.local_ranks_of_replica(rank.number);
  return {.weight_bytes = rank.weight_bytes,
          .step_bytes = Runner::step_memory(*rank.planner, config, settings, partition),
          .collective_bytes = rank.planner->collective_bytes(
              mesh_options(config, settings, rank.number), local.count, partition.rank),
          .bytes_per_token = cache_spec_of(rank, config, settings).bytes_per_token()};
}

/// All but the KV cache.
std::size_t bytes_of(std::span<const PlannedRank> sharers, const ModelSpec& config,
                     const Settings& settings) {
  std::size_t bytes = 0;
  for (const PlannedRank& rank : sharers) {
    const RankForecast own = forecast_rank(rank, config, settings);
    bytes += own.weight_bytes + own.step_bytes + own.collective_bytes;
  }
  return bytes;
}

CachePlan forecast_cache(std::span<const PlannedRank> sharers, const ModelSpec& config,
                         const Settings& settings, const MemoryStatus& memory) {
  check_room(sharers, config, settings, memory);
  return plan_cache(settings, {cache_spec_of(sharers.front(), config, settings), sharers.size()},
                    expected_use(settings.device, memory, bytes_of(sharers, config, settings)));
}

}  // namespace

void check_room(std::span<const PlannedRank> sharers, const ModelSpec& config,
                const Settings& settings, const MemoryStatus& memory) {
  const auto need_within = [&](const StepLimits& limits) {
    Settings trial = settings;
    trial.limits = limits;
    return bytes_of(sharers, config, trial);
  };
  check_steps_fit(settings, {cache_spec_of(sharers.front(), config, settings), sharers.size()},
                  settings.device, memory, need_within);
  check_model_fits(need_within(settings.limits), memory);
}

MemoryForecast forecast_memory(const ModelSource& model, const Settings& settings,
                               std::span<const PlannedDevice> devices) {
  const std::unique_ptr<TensorSource> tensors = model.open_weights();
  MemoryForecast forecast;
  std::map<int, std::vector<PlannedRank>> processors;
  const auto first = static_cast<int>(settings.layout.local_ranks().first);
  for (int number = first; const PlannedDevice& device : devices) {
    const RankWeights weights = Runner::count_weights(
        *device.planner, model.config, *tensors, settings, settings.layout.partition_of(number));
    const PlannedRank rank = {device.planner.get(), number++, weights.bytes()};
    processors[device.place.index].push_back(rank);
    forecast.ranks.push_back(forecast_rank(rank, model.config, settings));
  }
  try {
    std::vector<CachePlan> plans;
    plans.reserve(processors.size());
    for (const auto& [index, sharers] : processors) {
      const MemoryStatus& memory = devices[sharers.front().number - first].memory;
      plans.push_back(forecast_cache(sharers, model.config, settings, memory));
    }
    forecast.cache = std::ranges::min(plans, {}, &CachePlan::blocks);
    const CacheSpec spec =
        cache_spec_of(processors.begin()->second.front(), model.config, settings);
    const std::int64_t pages = std::int64_t{forecast.cache.blocks} * spec.groups();
    forecast.longest_at_once = pages / spec.pages_for(forecast.cache.max_length);
    forecast.shortest_at_once = pages / spec.pages_for(1);
    const std::int64_t host_pages =
        plan_host_pages(settings, spec, forecast.cache.blocks, cpu::host_memory());
    forecast.host_tokens = host_pages / spec.groups() * spec.page_size();
    forecast.state_bytes = spec.state_bytes();
  } catch (const Error& error) {
    forecast.shortage = error.what();
  }
  return forecast;
}

}  // namespace sailfin
