#include "engine/config/model_fetching.h"

#include <future>

#include "checkpoint/hub/model_folder.h"
#include "core/error.h"
#include "core/log.h"
#include "engine/memory/rehearsal.h"
#include "engine/pooling/pooling_source.h"

namespace sailfin {
namespace {

void judge_without_weights(const EngineOptions& options, const std::filesystem::path& folder,
                           std::span<const PlacedDevice> devices) {
  // The start itself gives the notes and warnings.
  log_only_errors_on_this_thread();
  EngineOptions dummy = options;
  dummy.load_format = "dummy";
  if (is_pooling(options, folder)) {
    const PoolingPlan plan = plan_pooling(PoolingSource(dummy, folder), plan_devices(devices));
    if (plan.shortage) throw Error(*plan.shortage);
    return;
  }
  const Rehearsal start =
      rehearse_start(options, ModelSource(dummy, folder), plan_devices(devices));
  if (start.memory.shortage) throw Error(*start.memory.shortage);
}

}  // namespace

std::vector<PlacedDevice> open_devices(const EngineOptions& options) {
  return open_devices(options.device, device_indices(options), !options.devices.empty(),
                      numerics_of(options));
}

std::filesystem::path fetch_model(const EngineOptions& options,
                                  std::vector<PlacedDevice>& devices) {
  const auto judge = [&](const std::filesystem::path& folder) {
    if (devices.empty()) devices = open_devices(options);
    std::async(std::launch::async, [&] { judge_without_weights(options, folder, devices); }).get();
  };
  return find_model_folder(
      {.model = options.model,
       .revision = options.revision,
       .needs_weights = parse_load_format(options.load_format) != LoadFormat::kDummy,
       .before_weights = judge});
}

}  // namespace sailfin
