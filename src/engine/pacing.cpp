#include "engine/pacing.h"

#include <algorithm>
#include <functional>

namespace sailfin {
namespace {

struct DevicePace {
  double step_seconds;
  int tile_rows;
};

/// With the host a step ahead, a new prompt waits for two steps and takes a third.
constexpr DevicePace kGpuPace = {.step_seconds = 0.125, .tile_rows = 128};
constexpr DevicePace kCpuPace = {.step_seconds = 1, .tile_rows = 16};

/// A large model's step is at least so many times as long as an empty one, which keeps its GEMMs
/// at full speed.
constexpr double kStepsOfWeights = 12;

}  // namespace

StepPace pace_steps(const Settings& settings, const StepCost& cost) {
  if (settings.max_step_seconds == 0) return {};
  const DevicePace& device = settings.device == DeviceKind::kCpu ? kCpuPace : kGpuPace;
  StepPace pace = {.seconds = std::bind_front(&StepCost::chunk_seconds, cost),
                   .tile_rows = device.tile_rows};
  if (settings.max_step_seconds) {
    pace.step_seconds = *settings.max_step_seconds;
  } else {
    pace.step_seconds = std::max(device.step_seconds, kStepsOfWeights * cost.empty_seconds());
    // So a backlog's steps are cut only where a long context makes them slow.
    pace.backlog_seconds = cost.chunk_seconds(0, settings.limits.rows);
  }
  return pace;
}

TowerOptions tower_options(const Settings& settings, const StepCost& cost) {
  const auto& [vision, pass_tokens, feature_rows] = settings.images;
  if (!vision) return {};
  return {.feature_rows = feature_rows,
          .pass_tokens = pass_tokens,
          .layers = vision->tower.layers,
          .keeps_tiles_whole = vision->has_whole_images,
          .seconds = std::bind_front(&StepCost::tower_seconds, cost, vision->tower)};
}

}  // namespace sailfin
