#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <vector>

#include "server/fleet/session.h"
#include "server/fleet/ucx_link.h"

namespace sailfin {

using Runs = std::vector<std::span<std::byte>>;

// Both ends must have runs of the same sizes. They go over `link`, or on the session's channel if
// that is null. Both throw Error.

void send_runs(const Runs& runs, const Session& session, std::unique_ptr<UcxLink> link);
void receive_runs(const Runs& runs, const Session& session, std::unique_ptr<UcxLink> link);

}  // namespace sailfin
