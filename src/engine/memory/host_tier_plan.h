#pragma once

#include "cache/cache_spec.h"
#include "engine/config/settings.h"
#include "ops/device.h"

namespace sailfin {

/// The pages of each rank's host tier, beside a KV cache of `blocks`. This node's ranks divide the
/// `host`'s memory. It warns if they get less than was asked for.
int plan_host_pages(const Settings& settings, const CacheSpec& spec, int blocks,
                    const MemoryStatus& host);

}  // namespace sailfin
