#pragma once

#include <chrono>
#include <future>
#include <map>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "server/fleet/page_server.h"
#include "server/fleet/transfer.h"

namespace sailfin {

/// Holds the pages of prompts under leases, for the servers that come with a ticket.
class PrefillSide {
 public:
  /// `nodes` are those of greet_other_nodes(). Throws Error if it cannot listen.
  PrefillSide(TransferSide side, std::vector<NodeAddress> nodes);

  /// As in HandOver.
  std::string offer(const Request& request, int dp_rank);

 private:
  using Clock = std::chrono::steady_clock;

  struct Lease {
    int dp_rank = 0;
    std::future<CacheAccess::HeldParcel> parcel;
    Clock::time_point start;
  };

  void end_old_leases();
  /// A lease serves one session.
  std::optional<Lease> take_lease(const std::string& id);
  Offer offer_of(const Parcel& parcel, int dp_rank) const;
  void serve(Session& session);

  TransferSide side_;
  std::vector<NodeAddress> nodes_;
  std::mutex mutex_;
  std::map<std::string, Lease> leases_;
  PageServer server_;
};

}  // namespace sailfin
