#include "engine/memory/memory_forecast.h"

#include <algorithm>
#include <map>

#include "core/error.h"
#include "engine/worker/runner.h"

namespace sailfin {
namespace {

RankForecast forecast_rank(const PlannedRank& rank, const ModelSpec& config,
                           const Settings& settings) {
  const Partition partition = settings.layout.partition_of(rank.number);
  const Range local = settings.layout.local_ranks_of_replica(rank.number);
  return {.weight_bytes = rank.weight_bytes,
          .step_bytes = Runner::step_memory(*rank.planner, config, settings, partition),
          .collective_bytes = rank.planner->collective_bytes(
              mesh_options(config, settings, rank.number), local.count, partition.rank),
          .bytes_per_token =
              cache_bytes_per_token(config, partition, settings.cache_type(), settings.type)};
}

struct Need {
  /// All but the KV cache.
  std::size_t bytes = 0;
  std::size_t bytes_per_token = 0;
};

Need need_of(std::span<const PlannedRank> sharers, const ModelSpec& config,
             const Settings& settings) {
  Need need;
  for (const PlannedRank& rank : sharers) {
    const RankForecast own = forecast_rank(rank, config, settings);
    need.bytes += own.weight_bytes + own.step_bytes + own.collective_bytes;
    need.bytes_per_token += own.bytes_per_token;
  }
  return need;
}

CachePlan forecast_cache(std::span<const PlannedRank> sharers, const ModelSpec& config,
                         const Settings& settings, const MemoryStatus& memory) {
  check_room(sharers, config, settings, memory);
  const Need need = need_of(sharers, config, settings);
  return plan_cache(settings, need.bytes_per_token,
                    expected_use(settings.device, memory, need.bytes));
}

}  // namespace

void check_room(std::span<const PlannedRank> sharers, const ModelSpec& config,
                const Settings& settings, const MemoryStatus& memory) {
  const auto need_within = [&](const StepLimits& limits) {
    Settings trial = settings;
    trial.limits = limits;
    return need_of(sharers, config, trial);
  };
  // The flags may ask for steps that are too large even to measure.
  check_steps_fit(settings, need_within({1, 1}).bytes_per_token, settings.device, memory,
                  [&](const StepLimits& limits) { return need_within(limits).bytes; });
  check_model_fits(need_within(settings.limits).bytes, memory);
}

MemoryForecast forecast_memory(const ModelSource& model, const Settings& settings,
                               std::span<const PlannedDevice> devices) {
  const std::unique_ptr<TensorSource> tensors = model.open_weights();
  MemoryForecast forecast;
  std::map<int, std::vector<PlannedRank>> processors;
  const auto first = static_cast<int>(settings.layout.local_ranks().first);
  for (int number = first; const PlannedDevice& device : devices) {
    const ModelOptions options =
        model_options(*device.planner, settings, settings.layout.partition_of(number));
    const PlannedRank rank = {device.planner.get(), number++,
                              weight_bytes(model.config, *tensors, options)};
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
    forecast.cache = std::ranges::min(plans, {}, &CachePlan::page_count);
  } catch (const Error& error) {
    forecast.shortage = error.what();
  }
  return forecast;
}

}  // namespace sailfin
