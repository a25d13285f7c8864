#pragma once

// The part that a server's other nodes have in hand-overs, and how its first node asks for it.

#include <future>
#include <optional>
#include <string>
#include <vector>

#include "engine/cache_access.h"
#include "engine/executor/node_calls.h"
#include "server/fleet/fleet_config.h"
#include "server/fleet/messages.h"

namespace sailfin {

/// For another node. Without a config, it refuses every call. Throws Error if it cannot listen.
NodeService serve_first_node(const std::optional<TransferConfig>& config, NodePages pages);

/// Where each node listens, with an empty address for the first. Throws Error unless all have
/// settings that suit `config`.
std::vector<NodeAddress> greet_other_nodes(const CacheAccess& cache, const TransferConfig& config);

/// Has that node run Carrier::fetch(). The answer is the encoded Traffic.
std::future<std::string> fetch_on(const CacheAccess& cache, int node, const Fetch& fetch);

}  // namespace sailfin
