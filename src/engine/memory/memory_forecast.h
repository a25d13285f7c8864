#pragma once

#include <cstddef>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "engine/config/model_loading.h"
#include "engine/memory/memory_plan.h"

// What ranks will take of their devices, worked out before any weight is read.
namespace sailfin {

struct PlannedRank {
  const Planner* planner = nullptr;
  /// As Layout counts them.
  int number = 0;
  std::size_t weight_bytes = 0;
};

/// For the ranks on one processor, whose memory they divide. Throws Error if their steps cannot
/// fit beside their weights.
void check_room(std::span<const PlannedRank> sharers, const ModelSpec& config,
                const Settings& settings, const MemoryStatus& memory);

struct RankForecast {
  std::size_t weight_bytes = 0;
  /// Activations, the workspace and the sampler.
  std::size_t step_bytes = 0;
  std::size_t collective_bytes = 0;
  /// Of the KV cache.
  std::size_t bytes_per_token = 0;
};

struct MemoryForecast {
  /// Those of this node.
  std::vector<RankForecast> ranks;
  /// What the engine's error would say. Without one, `cache` holds.
  std::optional<std::string> shortage;
  CachePlan cache;
  /// As EngineInfo::host_cache_tokens, going by this machine's memory.
  std::int64_t host_tokens = 0;
  /// How many sequences of the longest context it holds.
  std::int64_t longest_at_once = 0;
  /// And how many of the shortest.
  std::int64_t shortest_at_once = 0;
  /// As in CacheSpec.
  std::size_t state_bytes = 0;
};

/// What an engine would settle on. It allocates nothing. Throws Error if the devices cannot run
/// the model.
MemoryForecast forecast_memory(const ModelSource& model, const Settings& settings,
                               std::span<const PlannedDevice> devices);

}  // namespace sailfin
