#pragma once

#include <chrono>
#include <memory>

#include "sailfin/engine.h"
#include "server/http/http.h"
#include "server/metrics/metrics.h"
#include "server/pooling/pooling_request.h"
#include "server/reply/reply_workers.h"

namespace sailfin {

/// Submits the request and returns the response that its result will fill. Destroying the response
/// cancels it, and `workers` must outlive that. Throws what Engine::pool throws.
std::unique_ptr<HttpResponse> start_pooling(Engine& engine, ReplyWorkers& workers, PoolingCall call,
                                            std::shared_ptr<Metrics> metrics,
                                            std::chrono::steady_clock::time_point arrival,
                                            const Wake& wake);

}  // namespace sailfin
