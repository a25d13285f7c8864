#include "server/fleet/transfer.h"

#include <utility>

#include "server/metrics/metrics.h"

namespace sailfin {

void TransferSide::count(const char* outcome, double transfers) const {
  metrics
      ->counter("sailfin:kv_transfers_total", "Hand-overs of a prompt that have ended.",
                {{"side", name}, {"outcome", outcome}})
      .Increment(transfers);
}

void TransferSide::count(const Traffic& traffic, std::chrono::duration<double> time) const {
  for (const auto& [backend, bytes] : {std::pair("UCX", traffic.ucx), {"TCP", traffic.tcp}}) {
    metrics
        ->counter("sailfin:kv_transfer_bytes_total", "Bytes of pages sent or received.",
                  {{"side", name}, {"backend", backend}})
        .Increment(static_cast<double>(bytes));
  }
  metrics->counter("sailfin:kv_transfer_seconds_total", "Seconds that this took.", {{"side", name}})
      .Increment(time.count());
}

CacheAccess::HeldParcel wait_for_parcel(std::future<CacheAccess::HeldParcel> parcel,
                                        const WaitLimit& limit) {
  limit.wait("the engine", [&](std::chrono::milliseconds time) {
    return parcel.wait_for(time) == std::future_status::ready;
  });
  return parcel.get();
}

}  // namespace sailfin
