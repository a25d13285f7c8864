#pragma once

#include <functional>
#include <string>

#include "engine/executor/node_calls.h"
#include "engine/executor/node_pages.h"
#include "sailfin/engine.h"

namespace sailfin {

/// Lends this node's ranks to the engine of the first node, until that shuts down. Throws Error.
///
/// A rank that hangs can keep that from ever returning, so a failure after the start is first
/// given to `on_failure`. `on_ready` is called when the start is over, and gives what answers the
/// first node's calls.
void follow_leader(const EngineOptions& options,
                   const std::function<void(const std::string& reason)>& on_failure,
                   const std::function<NodeService(NodePages)>& on_ready);

}  // namespace sailfin
