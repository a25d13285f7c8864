#include "server/fleet/transfer.h"

#include <algorithm>
#include <bit>
#include <chrono>

#include "server/metrics/metrics.h"

namespace sailfin {

static_assert(std::endian::native == std::endian::little, "numbers are sent as they are");

WaitLimit TransferSide::limit_for(const std::stop_token& stop) const {
  constexpr std::chrono::duration<double> kMostSilence(10);
  return {std::min(config.lease, kMostSilence), stop};
}

void TransferSide::count(const char* outcome, double transfers) const {
  metrics
      ->counter("sailfin:kv_transfers_total", "Hand-overs of a prompt that have ended.",
                {{"side", name}, {"outcome", outcome}})
      .Increment(transfers);
}

void TransferSide::move(const Channel& channel, int dp_rank, std::span<const PageId> pages,
                        bool sends, const WaitLimit& limit) const {
  prometheus::Counter& bytes = metrics->counter(
      "sailfin:kv_transfer_bytes_total", "Bytes of pages sent or received.", {{"side", name}});
  prometheus::Counter& seconds = metrics->counter("sailfin:kv_transfer_seconds_total",
                                                  "Seconds that this took.", {{"side", name}});
  for (const std::span<std::byte> memory : cache.memory_of(dp_rank, pages)) {
    const auto start = std::chrono::steady_clock::now();
    sends ? channel.send(memory, limit) : channel.receive(memory, limit);
    bytes.Increment(static_cast<double>(memory.size()));
    seconds.Increment(
        std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
  }
}

CacheAccess::HeldParcel wait_for_parcel(std::future<CacheAccess::HeldParcel> parcel,
                                        const WaitLimit& limit) {
  limit.wait("the engine", [&](std::chrono::milliseconds time) {
    return parcel.wait_for(time) == std::future_status::ready;
  });
  return parcel.get();
}

void send_digits(const Channel& channel, std::string_view digits, const WaitLimit& limit) {
  channel.send(std::as_bytes(std::span(digits)), limit);
}

std::string receive_digits(const Channel& channel, const WaitLimit& limit) {
  std::string digits(kDigits, '0');
  channel.receive(std::as_writable_bytes(std::span(digits)), limit);
  return digits;
}

}  // namespace sailfin
