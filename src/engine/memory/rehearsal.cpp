#include "engine/memory/rehearsal.h"

#include "engine/config/model_text.h"

namespace sailfin {

Rehearsal rehearse_start(const EngineOptions& options, const ModelSource& model,
                         std::span<const PlacedDevice> devices) {
  Device& device = *devices.front().device;
  model.read_defaults();
  const Settings settings = settle(options, model.config, device);
  const MemoryForecast memory = forecast_memory(model, settings, devices);
  model.check_weights(model_options(device, nullptr, settings, {}));
  const ModelText text(model.folder, parse_load_format(options.load_format),
                       read_template_overrides(options));
  return {settings, memory, text.tokenizer() != nullptr};
}

}  // namespace sailfin
