#pragma once

#include <vector>

#include "cli/bench/metrics_page.h"
#include "cli/bench/replay/player.h"
#include "core/json.h"

// What a replay adds to the record (docs/benchmarks.md). Failed requests count in nothing.

namespace sailfin::bench {

/// The hit rate, from usage or else from the counts, and the rate that the conversations allow.
/// Warns if the server tells neither.
Json cache_figures(const PlayResult& result, const CacheCounts& before, const CacheCounts& after);

/// The speed that nine users in ten get, and their wait for the first token.
Json user_figures(const std::vector<RequestRecord>& records, bool is_streamed);

}  // namespace sailfin::bench
