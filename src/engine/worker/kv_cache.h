#pragma once

#include <span>
#include <vector>

#include "cache/cache_spec.h"
#include "ops/cache.h"
#include "ops/device.h"

namespace sailfin {

/// The memory of the KV cache. It is never cleared: a CPU then commits only the pages in use.
class KvCache {
 public:
  KvCache(Device& device, const CacheSpec& spec, int blocks);

  std::span<const CachePlanes> layers() const { return layers_; }

 private:
  Buffer memory_;
  std::vector<CachePlanes> layers_;
};

}  // namespace sailfin
