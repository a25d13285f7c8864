#pragma once

#include <span>
#include <stop_token>
#include <utility>

#include "engine/executor/node_pages.h"
#include "server/fleet/fleet_config.h"
#include "server/fleet/messages.h"
#include "server/fleet/pipe.h"

namespace sailfin {

/// Moves bytes between one node's host tiers and those of other servers. It knows nothing of
/// leases: the first nodes of both servers hold the pages meanwhile. Any thread may use it, and its
/// methods throw Error.
class Carrier {
 public:
  Carrier(TransferConfig config, NodePages pages)
      : config_(std::move(config)), pages_(std::move(pages)) {}

  const TransferConfig& config() const { return config_; }
  const Signer& signer() const { return signer_; }
  WaitLimit limit_for(const std::stop_token& stop) const;
  Session call(const NodeAddress& node, Purpose purpose, const std::stop_token& stop) const;

  /// Answers a session for Purpose::kStream.
  void send(Session& session) const;
  /// Once it has returned or thrown, nothing writes to the pages.
  Traffic fetch(const Fetch& fetch, const std::stop_token& stop) const;

 private:
  std::span<std::byte> memory_of(const Extent& extent) const;
  /// Null if the bytes must go on the channel itself.
  std::unique_ptr<UcxLink> link_beside(const Channel& channel) const;
  Traffic stream(const NodeAddress& source, std::span<const ExtentMove> moves,
                 const std::stop_token& stop) const;

  TransferConfig config_;
  NodePages pages_;
  Signer signer_{config_.secret};
};

}  // namespace sailfin
