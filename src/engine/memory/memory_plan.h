#pragma once

#include <cstddef>
#include <functional>
#include <string>

#include "cache/cache_spec.h"
#include "engine/config/settings.h"
#include "ops/device.h"

namespace sailfin {

/// The host keeps books on every page. Only a tiny model on a large GPU could have more tokens.
inline constexpr int kMostUsefulTokens = 1 << 24;

/// A device's memory around the allocation of everything but the KV cache.
struct MemoryUse {
  DeviceKind device = DeviceKind::kCpu;
  MemoryStatus before;
  MemoryStatus after;
};

/// The KV caches of the ranks that share a processor's memory.
struct CacheDemand {
  const CacheSpec& spec;
  std::size_t ranks = 1;

  double block_bytes() const { return static_cast<double>(spec.block_bytes() * ranks); }
};

struct CachePlan {
  /// As in CacheSpec.
  int blocks = 0;
  /// The longest context. The cache holds at least one.
  int max_length = 0;
};

/// What loading will leave of `memory` if it is reckoned to take `model_bytes`.
MemoryUse expected_use(DeviceKind device, const MemoryStatus& memory, std::size_t model_bytes);

/// Throws Error, so that weights that cannot fit are not even read.
void check_model_fits(std::size_t model_bytes, const MemoryStatus& memory);

/// The device memory that all but the KV cache takes, for steps within some limits.
using MemoryNeed = std::function<std::size_t(const StepLimits&)>;

/// Throws Error, naming the most tokens that would do, if the steps of `settings` leave no room for
/// the least KV cache that it accepts. If no step is small enough, the fault lies elsewhere and
/// this does nothing. `need` is never asked about more than twice the rows that fit.
void check_steps_fit(const Settings& settings, const CacheDemand& cache, DeviceKind device,
                     const MemoryStatus& memory, const MemoryNeed& need);

/// Sizes the KV cache. Throws Error if it cannot hold the context that was asked for.
CachePlan plan_cache(const Settings& settings, const CacheDemand& cache, const MemoryUse& use);

/// Such as "1.5 GiB".
std::string show_bytes(double bytes);

}  // namespace sailfin
