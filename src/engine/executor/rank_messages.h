#pragma once

// What passes between the first node's step loops and the ranks.

#include <cstdint>
#include <memory>
#include <vector>

#include "engine/memory/memory_plan.h"
#include "engine/step_order.h"
#include "engine/worker/host_cache.h"
#include "models/lora/packed_lora.h"
#include "sailfin/engine.h"

namespace sailfin {

/// A part of an adapter, on its way to one rank's slot.
struct LoraLoad {
  std::int32_t tp_rank = 0;
  std::int32_t slot = 0;
  std::shared_ptr<const LoraPiece> piece;
};

/// What the ranks of a TP group are to do next.
struct RankCommand {
  enum class Kind : std::uint8_t {
    kLaunch,
    /// Brings the masks that the last order waits for.
    kSample,
    /// Asks for the results of the oldest step.
    kFinish,
    /// Starts copies to and from the host tier, beside the steps.
    kTransfer,
    /// For one rank of the group, before the next step.
    kLoadLora
  };

  Kind kind = Kind::kFinish;
  StepOrder order;
  StepMasks masks;
  Transfers transfers;
  LoraLoad lora;
};

/// Every rank's answer to a request for results.
struct RankResult {
  int rank = 0;
  double host_wait_seconds = 0;
  std::vector<SampleResult> samples;
  std::vector<ScoredToken> alternatives;
  std::vector<TokenId> newest;
};

/// What comes first in a message to the first node.
enum class AnswerKind : std::uint8_t { kRankResult, kHostProgress, kCall };

/// What a node has once its weights are loaded.
struct NodeReport {
  CachePlan cache;
  /// Of each rank's host tier.
  int host_pages = 0;
  std::vector<RankInfo> ranks;
};

// For engine/executor/wire.h.

void members(PartShape& part, auto& visit) { visit(part.rows, part.kept); }

void members(Pixels& pixels, auto& visit) { visit(pixels.size, pixels.values); }

void members(ImageOrder& order, auto& visit) {
  visit(order.tiles, order.pixels, order.layers, order.written_rows, order.rows, order.feature_rows,
        order.axes, order.whole_spans);
}

void members(StepOrder& order, auto& visit) {
  visit(order.shape.graph_span_rows, order.shape.shares_keys, order.shape.has_loras,
        order.shape.parts, order.sequences, order.sources, order.named_tokens, order.new_pages,
        order.states, order.state_pages, order.sample_rows, order.logit_rows, order.runs,
        order.alternative_count, order.biases, order.mask_count, order.histories,
        order.history_tokens, order.next_drafts, order.draft_slots, order.draft_spans, order.images,
        order.loras);
}

void members(LoraPiece& piece, auto& visit) { visit(piece.offset, piece.bytes); }

void members(RankCommand& command, auto& visit) {
  visit(command.kind, command.order, command.masks, command.transfers.saves,
        command.transfers.loads, command.lora.tp_rank, command.lora.slot, command.lora.piece);
}

void members(RankResult& result, auto& visit) {
  visit(result.rank, result.host_wait_seconds, result.samples, result.alternatives, result.newest);
}

void members(NodeReport& report, auto& visit) {
  visit(report.cache, report.host_pages, report.ranks);
}

}  // namespace sailfin
