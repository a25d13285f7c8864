#pragma once

#include <chrono>
#include <future>
#include <map>
#include <mutex>
#include <optional>
#include <string>
#include <thread>
#include <utility>

#include "server/fleet/transfer.h"

namespace sailfin {

/// Holds the pages of prompts under leases, and sends them to the servers that come with a ticket.
class PrefillSide {
 public:
  /// Throws Error if it cannot listen.
  explicit PrefillSide(TransferSide side);

  /// As in HandOver.
  std::string offer(const Request& request, int dp_rank);

 private:
  using Clock = std::chrono::steady_clock;

  struct Lease {
    int dp_rank = 0;
    std::future<CacheAccess::HeldParcel> parcel;
    Clock::time_point start;
  };

  void listen(const std::stop_token& stop);
  void end_old_leases();
  /// Nothing unless the other end knows the secret and a lease, which is then its own.
  std::optional<Lease> admit(const Channel& channel, const WaitLimit& limit);
  void serve(const Channel& channel, const WaitLimit& limit);

  TransferSide side_;
  Channel listener_;
  std::pair<std::string, int> address_ = listener_.address();
  std::mutex mutex_;
  std::map<std::string, Lease> leases_;
  std::jthread thread_;
};

}  // namespace sailfin
