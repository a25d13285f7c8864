#pragma once

#include <chrono>
#include <future>
#include <memory>
#include <string>

#include "engine/cache_access.h"
#include "server/fleet/carrier.h"
#include "server/fleet/ticket.h"

namespace sailfin {

class Metrics;

/// What either side of a hand-over works with, on a server's first node.
struct TransferSide {
  const CacheAccess& cache;
  const Carrier& carrier;
  int page_size;
  std::shared_ptr<Metrics> metrics;
  /// "prefill" or "decode", as the metrics have it.
  const char* name;
  PageMap map = cache.page_map();
  std::string model_digest = carrier.signer().sign({"model", cache.describe_pages()});

  void count(const char* outcome, double transfers = 1) const;
  void count(const Traffic& traffic, std::chrono::duration<double> time) const;
};

/// Throws if the engine takes too long, or has stopped.
CacheAccess::HeldParcel wait_for_parcel(std::future<CacheAccess::HeldParcel> parcel,
                                        const WaitLimit& limit);

}  // namespace sailfin
