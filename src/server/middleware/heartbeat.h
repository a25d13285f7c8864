#pragma once

#include <chrono>

#include "server/http/http.h"

namespace sailfin {

/// Keeps proxies and clients from giving up on a stream that waits in the queue or for a long
/// prefill. After each `interval` of silence it gets its protocol's ping, or else a comment. With
/// an interval of zero there are no comments, and pings have one of their own.
HttpHandler with_heartbeats(HttpHandler handler, std::chrono::duration<double> interval);

}  // namespace sailfin
