#include "engine/executor/follower.h"

#include <utility>

#include "core/log.h"
#include "engine/executor/executor.h"
#include "engine/memory/default_drafter.h"

namespace sailfin {

void follow_leader(const EngineOptions& options,
                   const std::function<void(const std::string& reason)>& on_failure,
                   const std::function<NodeService(NodePages)>& on_ready) {
  HostResources resources = gather_resources(options);
  const ModelSource model(options, resources.folder);
  const Settings settings = settle_on(model, plan_devices(resources.devices));
  Executor executor(model, settings, std::move(resources.devices),
                    [](const std::string& /*reason*/) {});
  NodeService service;
  try {
    service = on_ready(executor.pages());
  } catch (const Error& error) {
    executor.fail(error.what());
    throw;
  }
  log_info("Node {} is ready", options.node_rank);
  try {
    executor.follow(service);
  } catch (const Error& error) {
    on_failure(error.what());
    throw;
  }
  log_info("Shutting down, as the first node has");
}

}  // namespace sailfin
