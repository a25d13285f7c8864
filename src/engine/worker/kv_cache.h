#pragma once

#include <span>
#include <vector>

#include "engine/config/settings.h"
#include "models/model.h"
#include "ops/device.h"
#include "ops/step.h"

namespace sailfin {

/// The memory of the KV cache. It is never cleared: a CPU then commits only the pages in use.
class KvCache {
 public:
  KvCache(Device& device, const Model& model, const Settings& settings, int page_count);

  std::span<const CachePlanes> layers() const { return layers_; }

 private:
  Buffer memory_;
  std::vector<CachePlanes> layers_;
};

}  // namespace sailfin
