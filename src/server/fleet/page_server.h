#pragma once

#include <functional>
#include <thread>

#include "server/fleet/carrier.h"

namespace sailfin {

/// Listens for decode servers on one node of a prefill server, and gives each a thread.
class PageServer {
 public:
  /// Only the first node has them.
  struct Leases {
    /// For a session of Purpose::kLease.
    std::function<void(Session&)> serve;
    /// Called several times a second.
    std::function<void()> end_old;
  };

  /// The carrier must outlive it. Throws Error if it cannot listen.
  explicit PageServer(const Carrier& carrier, Leases leases = {});

  const NodeAddress& address() const { return address_; }

 private:
  void listen(const std::stop_token& stop) const;
  void serve(Channel channel, const std::stop_token& stop) const;

  const Carrier& carrier_;
  Leases leases_;
  Channel listener_;
  NodeAddress address_;
  std::jthread thread_;
};

}  // namespace sailfin
