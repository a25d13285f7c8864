#include "engine/memory/default_drafter.h"

#include <optional>
#include <string>

#include "core/error.h"
#include "core/log.h"
#include "engine/memory/memory_forecast.h"

namespace sailfin {
namespace {

std::optional<std::string> reason_against(const ModelSource& model, const Settings& with_head,
                                          const Settings& without,
                                          std::span<const PlannedDevice> devices) try {
  model.check_drafter(with_head, model_options(*devices.front().planner, with_head, {}));
  const MemoryForecast memory = forecast_memory(model, with_head, devices);
  if (memory.shortage) return "there is no memory for it";
  if (memory.cache.max_length == with_head.max_length) return std::nullopt;
  const int longest = forecast_memory(model, without, devices).cache.max_length;
  if (longest <= memory.cache.max_length) return std::nullopt;
  return fmt::format("it would cut the context from {} to {} tokens", longest,
                     memory.cache.max_length);
} catch (const Error& error) {
  return error.what();
}

}  // namespace

Settings settle_on(const ModelSource& model, std::span<const PlannedDevice> devices) {
  const Planner& planner = *devices.front().planner;
  Settings settings = settle(model.options, model.config, planner, model.drafter);
  if (!model.drafter || !settings.draft.asked.is_default) return settings;
  Settings without = settings;
  settle_drafts(model.options, planner, nullptr, without);
  const std::optional<std::string> reason = reason_against(model, settings, without, devices);
  if (!reason) return settings;
  log_info("Lookup drafts in place of the model's MTP head: {}", *reason);
  return without;
}

}  // namespace sailfin
