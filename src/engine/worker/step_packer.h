#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "cache/cache_spec.h"
#include "engine/config/settings.h"
#include "engine/step_order.h"
#include "engine/worker/attention_plans.h"
#include "engine/worker/slots.h"

namespace sailfin {

/// A History, and where its tokens are.
struct PackedHistory {
  int slot = 0;
  int prompt_length = 0;
  std::span<const TokenId> on_host;
  /// Null if the step buffer had no room for them.
  const std::int32_t* on_device = nullptr;
};

/// Where a StepOrder lies once its buffer has been copied to the device.
struct PackedStep {
  PlaceRowsArgs placing;
  std::vector<StepPart> parts;

  int sample_count = 0;
  int alternative_count = 0;
  const SampleRow* sample_rows = nullptr;
  const std::int32_t* logit_rows = nullptr;
  bool repeats_rows = false;
  int run_count = 0;
  const SampledRun* runs = nullptr;
  const LogitBias* biases = nullptr;
  bool has_masks = false;
  std::vector<PackedHistory> histories;
};

/// Writes all that the device needs for a step into one buffer, so that one copy carries it:
///
///   plans, states, sources, sample rows, runs, adapters, biases
///   tokens, new pages, logit rows, histories
///
/// Graphs read the first line, so where its sections start depends on the step's shape alone.
class StepPacker {
 public:
  StepPacker(const Planner& planner, AttentionPlans plans, const Settings& settings,
             const CacheSpec& cache);

  /// Enough for any step that the scheduler can make of accepted requests.
  std::size_t capacity() const { return capacity_; }

  /// The result holds until the next call, and as long as the order does.
  const PackedStep& pack(const StepOrder& order, int dp_rank, const Slots& slots,
                         SectionWriter& writer);

 private:
  StepPart plan_part(const StepOrder& order, const Range& rows, const Slots& slots,
                     SectionWriter& writer);
  /// Gives StepPart::state_plan.
  const std::byte* plan_states(const StepOrder& order, const Range& rows, SectionWriter& writer);
  std::size_t state_plan_bytes(std::int64_t rows) const;
  /// Of StepOrder::state_pages, at most.
  std::size_t state_list_bytes(std::int64_t rows) const;
  /// Sets the parts' plans for adapters.
  void plan_loras(const StepOrder& order, int dp_rank, SectionWriter& writer);
  void pack_histories(const StepOrder& order, SectionWriter& writer);

  const Planner& planner_;
  AttentionPlans plans_;
  /// The most spans that a step has with a state. Zero if the model has none.
  std::int32_t most_states_;
  int pages_per_state_;
  /// In tokens. It holds the histories of any step without prefix hits.
  std::size_t history_room_;
  std::int32_t lora_slots_;
  bool always_adapts_;
  std::size_t capacity_ = 0;

  std::vector<SequenceSpan> spans_;
  std::vector<StateSpan> states_;
  PackedStep packed_;
};

}  // namespace sailfin
