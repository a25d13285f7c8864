#pragma once

#include <stop_token>

#include "server/fleet/transfer.h"

namespace sailfin {

/// Fetches pages into the host tier, where the request then finds them like any other hit. So a
/// transfer that fails needs no remedy: it is logged and counted, and the prompt is computed.
void fetch_pages(const TransferSide& side, const Ticket& ticket, const Request& request,
                 int dp_rank, const std::stop_token& stop);

}  // namespace sailfin
