#include "engine/memory/memory_forecast.h"

#include <algorithm>
#include <map>

#include "core/error.h"
#include "engine/worker/runner.h"

namespace sailfin {
namespace {

/// The buffers of a TP group's all-reduces on a GPU: over peer memory a step's rows twice, and a slot
/// for each sender and channel. DP ranks exchange their tokens in place.
std::size_t collective_bytes(const ModelConfig& config, const Settings& settings) {
  constexpr std::size_t kSlotBytesPerRank = std::size_t{4} << 20;
  if (settings.device == DeviceKind::kCpu || settings.layout.tp_size == 1) return 0;
  return 2 * size_of(settings.type) * settings.limits.rows * config.hidden_size +
         kSlotBytesPerRank * settings.layout.tp_size;
}

RankForecast forecast_rank(const PlannedRank& rank, const ModelConfig& config,
                           const Settings& settings) {
  return {.weight_bytes = rank.weight_bytes,
          .step_bytes = Runner::step_memory(*rank.device, config, settings, rank.partition),
          .collective_bytes = collective_bytes(config, settings),
          .bytes_per_token =
              cache_bytes_per_token(config, rank.partition, settings.cache_type(), settings.type)};
}

struct Need {
  /// All but the KV cache.
  std::size_t bytes = 0;
  std::size_t bytes_per_token = 0;
};

Need need_of(std::span<const PlannedRank> sharers, const ModelConfig& config,
             const Settings& settings) {
  Need need;
  for (const PlannedRank& rank : sharers) {
    const RankForecast own = forecast_rank(rank, config, settings);
    need.bytes += own.weight_bytes + own.step_bytes + own.collective_bytes;
    need.bytes_per_token += own.bytes_per_token;
  }
  return need;
}

MemoryStatus memory_of(Device& device) {
  device.attach_thread();
  return device.memory();
}

CachePlan forecast_cache(std::span<const PlannedRank> sharers, const ModelConfig& config,
                         const Settings& settings) {
  const MemoryStatus memory = memory_of(*sharers.front().device);
  check_room(sharers, config, settings, memory);
  const Need need = need_of(sharers, config, settings);
  return plan_cache(settings, need.bytes_per_token,
                    expected_use(settings.device, memory, need.bytes));
}

}  // namespace

void check_room(std::span<const PlannedRank> sharers, const ModelConfig& config,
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
                               std::span<const PlacedDevice> devices) {
  const std::unique_ptr<TensorSource> tensors = model.open_weights();
  MemoryForecast forecast = {.memory = memory_of(*devices.front().device)};
  std::map<int, std::vector<PlannedRank>> processors;
  auto number = static_cast<int>(settings.layout.local_ranks().first);
  for (const auto& [device, place] : devices) {
    const Partition partition = settings.layout.partition_of(number++);
    const ModelOptions options = model_options(*device, nullptr, settings, partition);
    const PlannedRank rank = {device.get(), partition,
                              weight_bytes(model.config, *tensors, options)};
    processors[place.index].push_back(rank);
    forecast.ranks.push_back(forecast_rank(rank, model.config, settings));
  }
  try {
    std::vector<CachePlan> plans;
    plans.reserve(processors.size());
    for (const auto& [index, sharers] : processors) {
      plans.push_back(forecast_cache(sharers, model.config, settings));
    }
    forecast.cache = std::ranges::min(plans, {}, &CachePlan::page_count);
  } catch (const Error& error) {
    forecast.shortage = error.what();
  }
  return forecast;
}

}  // namespace sailfin
