#include "engine/memory/rehearsal.h"

#include "engine/config/model_text.h"
#include "engine/memory/default_drafter.h"

namespace sailfin {

Rehearsal rehearse_start(const EngineOptions& options, const ModelSource& model,
                         std::span<const PlannedDevice> devices) {
  const Planner& planner = *devices.front().planner;
  model.read_defaults();
  const Settings settings = settle_on(model, devices);
  const MemoryForecast memory = forecast_memory(model, settings, devices);
  model.check_weights(model_options(planner, settings, {}));
  model.check_drafter(settings, model_options(planner, settings, {}));
  const ModelText text(model.folder, parse_load_format(options.load_format),
                       read_template_overrides(options));
  return {settings, memory, text.tokenizer() != nullptr};
}

}  // namespace sailfin
