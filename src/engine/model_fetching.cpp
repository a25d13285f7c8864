#include "engine/model_fetching.h"

#include <future>

#include "checkpoint/generation_config.h"
#include "checkpoint/hub/model_folder.h"
#include "core/log.h"
#include "engine/memory_forecast.h"
#include "engine/model_text.h"

namespace sailfin {
namespace {

/// The steps of a start, up to where it would read a weight.
void rehearse_start(const EngineOptions& options, const std::filesystem::path& folder,
                    std::span<const PlacedDevice> devices) {
  // The start itself gives the notes and warnings.
  log_only_errors_on_this_thread();
  EngineOptions dummy = options;
  dummy.load_format = "dummy";
  const ModelSource model(dummy, folder);
  read_generation_config(folder, model.file, model.config.vocab_size,
                         {options.generation_config == "auto", options.override_generation_config});
  const Settings settings = settle(dummy, model.config, *devices.front().device);
  if (const auto shortage = forecast_memory(model, settings, devices).shortage) {
    throw Error(*shortage);
  }
  const ModelText text(folder, parse_load_format(options.load_format),
                       read_template_overrides(options));
}

}  // namespace

std::vector<PlacedDevice> open_devices(const EngineOptions& options) {
  return open_devices(options.device, device_indices(options), !options.devices.empty(),
                      wants_determinism(options));
}

std::filesystem::path fetch_model(const EngineOptions& options,
                                  std::vector<PlacedDevice>& devices) {
  const auto judge = [&](const std::filesystem::path& folder) {
    if (devices.empty()) devices = open_devices(options);
    std::async(std::launch::async, [&] { rehearse_start(options, folder, devices); }).get();
  };
  return find_model_folder(
      {.model = options.model,
       .revision = options.revision,
       .needs_weights = parse_load_format(options.load_format) != LoadFormat::kDummy,
       .before_weights = judge});
}

}  // namespace sailfin
