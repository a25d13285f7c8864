#include "engine/executor/follower.h"

#include <utility>

#include "core/log.h"
#include "engine/executor/host.h"

namespace sailfin {

void follow_leader(const EngineOptions& options,
                   const std::function<void(const std::string& reason)>& on_failure,
                   const std::function<void()>& on_ready) {
  Supplies supplies = gather_supplies(options);
  const ModelSource model(options, supplies.folder);
  const Settings settings = settle(options, model.config, *supplies.devices.front().device);
  Host host(model, settings, std::move(supplies.devices), [](const std::string& /*reason*/) {});
  on_ready();
  log_info("Host {} is ready", options.node_rank);
  try {
    host.follow();
  } catch (const Error& error) {
    on_failure(error.what());
    throw;
  }
  log_info("Shutting down, as the first host has");
}

}  // namespace sailfin
