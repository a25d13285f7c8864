#pragma once

#include <string>

#include "sailfin/engine.h"
#include "server/fleet/fleet_config.h"

namespace sailfin {

/// Publishes over ZeroMQ what each DP rank caches and evicts, for as long as the engine lives.
/// Call it before the first request. Gives the body of /kv_event_sources. Throws Error.
std::string publish_events(Engine& engine, const EventsConfig& config);

}  // namespace sailfin
