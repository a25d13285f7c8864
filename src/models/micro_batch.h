#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "models/activations.h"
#include "models/forward.h"

namespace sailfin {

/// The side stream on which one micro-batch runs its collectives, while the other computes.
struct CommStream {
  Context side;
  std::unique_ptr<Event> computed;
  std::unique_ptr<Event> communicated;
};

/// One part of a step on its way through the layers. It holds all the state that crosses them.
struct MicroBatch {
  /// The last call of a stage, on every rank, whatever its rows.
  void communicate(const std::function<void(const Context&)>& collective);

  Ops& ops;
  const Context& context;
  Groups groups;
  const ForwardArgs& args;
  const StepPart& part;
  /// Null unless the step is split.
  const CommStream* comm_stream = nullptr;

  Activations activations;
  GatheredTokens gathered;
  /// What the latest norm wrote.
  Activation input;
  /// What the latest sublayer gave, until it joins the residual.
  Partial output;
  /// As Step::cache_slots for the rows of `activations`, or null if none of them is padding.
  const std::int32_t* cache_slots = nullptr;
  /// Among ForwardArgs::kept_rows.
  std::int32_t first_kept = 0;
  const float* rotations = nullptr;

  std::size_t next_stage = 0;
  bool is_communicating = false;
};

/// How a sublayer wants the output of the norm before it.
struct SublayerInput {
  ActivationFormat format;
  /// In its DP rank's rows of GatheredTokens::hidden, and not in Activations::normed.
  bool is_gathered = false;
};

/// A piece of a model that has at most one collective, at its end.
using Stage = std::function<void(MicroBatch&)>;

/// Queues all stages for each micro-batch. They take turns at their collectives, and the first
/// always leads, so the second finds the first's keys and values in the cache.
void run_stages(std::span<const Stage> stages, std::span<MicroBatch> batches);

}  // namespace sailfin
