#include "server/fleet/page_server.h"

#include <exception>
#include <utility>

#include "core/error.h"
#include "core/log.h"
#include "core/task_set.h"
#include "core/worker_thread.h"

namespace sailfin {
namespace {

constexpr std::chrono::milliseconds kLeaseCheckPeriod(200);
/// Further ones wait to be accepted. A hand-over has one for its lease, and one for each stream.
constexpr std::size_t kMostConnections = 1024;

Channel open_listener(const TransferConfig& config) try {
  return Channel::listen_at(config.address, config.port);
} catch (const Error& error) {
  fail("cannot offer pages at {}, port {}: {}; set VLLM_NIXL_SIDE_CHANNEL_PORT to a free port",
       config.address, config.port, error.what());
}

}  // namespace

PageServer::PageServer(const Carrier& carrier, Leases leases)
    : carrier_(carrier),
      leases_(std::move(leases)),
      listener_(open_listener(carrier.config())),
      address_{carrier.config().address, listener_.address().second},
      thread_([this](const std::stop_token& stop) { listen(stop); }) {
  log_info("Offering the pages of prompts at {}, port {}", address_.address, address_.port);
}

void PageServer::listen(const std::stop_token& stop) const {
  TaskSet connections;
  while (!stop.stop_requested()) {
    if (leases_.end_old) leases_.end_old();
    if (connections.running() == kMostConnections) {
      sleep_unless_stopped(stop, std::chrono::milliseconds(1));
    } else if (std::optional<Channel> channel = listener_.accept(kLeaseCheckPeriod)) {
      try {
        connections.start(
            [this, &stop, own = std::move(*channel)]() mutable { serve(std::move(own), stop); });
      } catch (const std::exception& error) {
        log_warning("A prompt's pages were not sent: {}", error.what());
      }
    }
  }
}

/// What it throws is dropped. A probe of the port is no news, and the decode server reports a
/// stream that fails.
void PageServer::serve(Channel channel, const std::stop_token& stop) const {
  Session session(std::move(channel), Session::End::kListener, carrier_.signer(),
                  carrier_.limit_for(stop));
  if (session.receive<Purpose>() == Purpose::kStream) return carrier_.send(session);
  if (leases_.serve) leases_.serve(session);
}

}  // namespace sailfin
