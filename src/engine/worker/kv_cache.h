#pragma once

#include <span>
#include <vector>

#include "cache/cache_spec.h"
#include "cache/page_pool.h"
#include "ops/cache.h"
#include "ops/device.h"
#include "ops/host_link.h"

namespace sailfin {

/// The memory of the KV cache. It is never cleared: a CPU then commits only the pages in use.
class KvCache {
 public:
  KvCache(Device& device, const CacheSpec& spec, int blocks);

  std::span<const CachePlanes> layers() const { return layers_; }
  std::size_t page_bytes() const { return page_bytes_; }
  /// Appends what moves a page to or from so many bytes at `host`.
  void list_copies(PageId page, std::byte* host, std::vector<StridedCopy>& copies) const;

 private:
  Buffer memory_;
  std::size_t page_bytes_;
  /// Page 0 of the planes of each size, which are evenly spaced.
  std::vector<StridedCopy> runs_;
  std::vector<CachePlanes> layers_;
};

}  // namespace sailfin
