#pragma once

#include <chrono>
#include <cstddef>
#include <functional>
#include <memory>
#include <vector>

#include "sailfin/engine.h"
#include "server/metrics/request_meter.h"
#include "server/reply/output_writer.h"
#include "server/reply/reply_workers.h"

namespace sailfin {

/// Called only once the requests have been accepted, because a writer's size depends on `n`.
using WriterFactory = std::function<std::unique_ptr<OutputWriter>()>;

/// A stream fails, and stops generating, once its unread Outputs exceed both of these. The time
/// spares a client that is busy reading large ones.
struct BacklogLimit {
  std::size_t bytes = 64 << 20;
  std::chrono::seconds time{10};
};

/// Submits the requests and returns the response that their Outputs will fill. Destroying the
/// response cancels them, and `workers` must outlive it. Throws what Engine::submit throws.
std::unique_ptr<HttpResponse> start_generation(Engine& engine, ReplyWorkers& workers,
                                               std::vector<Request> requests,
                                               const WriterFactory& make_writer, RequestMeter meter,
                                               const Wake& wake, BacklogLimit backlog = {},
                                               const std::stop_token& stop = {},
                                               const Assignment& assignment = {});

}  // namespace sailfin
