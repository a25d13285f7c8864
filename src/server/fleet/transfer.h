#pragma once

// What the two sides of a transfer share. On one TCP connection, in turn:
//
//   decode    the lease, a nonce, and its signature of both
//   prefill   its signature of both, and the Offer; or it hangs up
//   decode    how many of the parcel's pages it lacks, which may be none
//   prefill   those pages, each from every TP rank in turn
//   decode    that number again, as a receipt
//
// A lease serves one connection, so a recording of one is of no use. Numbers are little-endian.

#include <cstdint>
#include <future>
#include <memory>
#include <span>
#include <string>

#include "engine/cache_access.h"
#include "server/fleet/channel.h"
#include "server/fleet/fleet_config.h"
#include "server/fleet/ticket.h"

namespace sailfin {

class Metrics;

inline constexpr std::string_view kAskPurpose = "ask";
inline constexpr std::string_view kOfferPurpose = "offer";

/// The sizes of a Parcel.
struct Offer {
  std::int32_t length = 0;
  std::int32_t pages = 0;
};

/// What either side works with.
struct TransferSide {
  const CacheAccess& cache;
  int page_size;
  TransferConfig config;
  std::shared_ptr<Metrics> metrics;
  /// "prefill" or "decode", as the metrics have it.
  const char* name;
  Signer signer{config.secret};
  std::string model_digest = signer.sign({"model", cache.describe_pages()});

  WaitLimit limit_for(const std::stop_token& stop) const;
  void count(const char* outcome, double transfers = 1) const;
  /// Sends or receives the pages, and counts their bytes and the time.
  void move(const Channel& channel, int dp_rank, std::span<const PageId> pages, bool sends,
            const WaitLimit& limit) const;
};

/// Throws if the engine takes too long, or has stopped.
CacheAccess::HeldParcel wait_for_parcel(std::future<CacheAccess::HeldParcel> parcel,
                                        const WaitLimit& limit);

template <typename Value>
void send_value(const Channel& channel, const Value& value, const WaitLimit& limit) {
  channel.send(std::as_bytes(std::span(&value, 1)), limit);
}

template <typename Value>
Value receive_value(const Channel& channel, const WaitLimit& limit) {
  Value value = {};
  channel.receive(std::as_writable_bytes(std::span(&value, 1)), limit);
  return value;
}

// Of tokens and signatures.
void send_digits(const Channel& channel, std::string_view digits, const WaitLimit& limit);
std::string receive_digits(const Channel& channel, const WaitLimit& limit);

}  // namespace sailfin
