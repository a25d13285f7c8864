#pragma once

// What passes between the first host's step loops and the ranks.

#include <memory>
#include <vector>

#include "engine/memory_plan.h"
#include "engine/step_order.h"
#include "sailfin/engine.h"

namespace sailfin {

/// Launches a step or, if it is null, asks for the results of the oldest.
using RankCommand = std::shared_ptr<const StepOrder>;

/// Every rank's answer to a request for results.
struct RankResult {
  int rank = 0;
  double host_wait_seconds = 0;
  std::vector<SampleResult> samples;
};

/// What a host has once its weights are loaded.
struct HostReport {
  CachePlan cache;
  std::vector<RankInfo> ranks;
};

// For engine/wire.h.

void members(PartShape& part, auto& visit) { visit(part.rows, part.kept); }

void members(StepOrder& order, auto& visit) {
  visit(order.shape.uses_graph, order.shape.parts, order.sequences, order.tokens, order.positions,
        order.cache_slots, order.pages, order.sample_rows, order.logit_rows, order.biases,
        order.histories, order.history_tokens);
}

void members(RankResult& result, auto& visit) {
  visit(result.rank, result.host_wait_seconds, result.samples);
}

void members(HostReport& report, auto& visit) { visit(report.cache, report.ranks); }

}  // namespace sailfin
