#pragma once

#include <functional>
#include <map>
#include <memory>
#include <string>
#include <utility>

#include <boost/asio/io_context.hpp>

#include "distributed/cluster.h"
#include "distributed/link.h"

namespace sailfin {

/// By the number of the node at the other end.
using Links = std::map<int, std::shared_ptr<Link>>;

/// Brings the nodes together: the leader admits or refuses each, and the others call it until it
/// answers. Only the thread that runs `io` uses it.
class Gathering {
 public:
  struct Handlers {
    /// Exactly one of these two is called, once.
    std::function<void(Links links)> on_start;
    std::function<void(const std::string& reason)> on_refusal;
    /// For what happens on those links afterwards.
    std::function<void(int node, FrameKind, std::string payload)> on_frame;
    std::function<void(int node, const std::string& cause)> on_loss;
  };

  /// Throws Error if the options are wrong, or the leader cannot listen.
  static std::unique_ptr<Gathering> begin(boost::asio::io_context& io,
                                          const ClusterOptions& options, Handlers handlers);
  virtual ~Gathering() = default;

  /// Leaves no work in `io`, but for the links that were handed over.
  virtual void stop() = 0;
};

}  // namespace sailfin
