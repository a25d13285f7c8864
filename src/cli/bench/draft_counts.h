#pragma once

#include <optional>
#include <string>

#include "core/json.h"
#include "sailfin/engine.h"

namespace sailfin::bench {

/// For an engine under test. It speculates only when asked, since random prompts and weights make
/// replies that loop, which flatter lookup.
EngineOptions with_speculation_if_asked(EngineOptions options);

/// Whether those options, or the environment, pin acceptance.
bool pins_acceptance(const EngineOptions& options);

/// The counts of speculation in a page of vLLM's or Sailfin's metrics, summed over all labels.
/// Nothing if it has none.
std::optional<EngineStats> read_draft_counts(const std::string& metrics);

/// The figures of speculation between two moments, under the keys of `vllm bench serve`, and
/// `tokens_per_step`. Empty if nothing was decoded.
Json draft_figures(const EngineStats& before, const EngineStats& after, bool is_pinned);

}  // namespace sailfin::bench
