#pragma once

#include <cstdint>
#include <span>

#include "engine/config/settings.h"
#include "engine/worker/step_packer.h"
#include "ops/ops.h"

namespace sailfin {

/// Where a step's samples go, in memory from Device::allocate_host.
struct StepResults {
  std::span<SampleResult> samples;
  std::span<ScoredToken> alternatives;
  /// SlotState::newest after a step with masks, since those of the next depend on its drafts.
  std::span<TokenId> newest;
};

/// Queues draws and commits, and owns the token counts and the masks.
class Sampler {
 public:
  Sampler(Device& device, const Context& context, const Settings& settings, int vocab_size,
          const Slots& slots);

  /// The device memory that one takes.
  static std::size_t bytes(const Settings& settings, int vocab_size);

  /// Gives a slot the penalty counts of the sequence that has just taken it.
  void rebuild_counts(const PackedHistory& history);
  /// For the next calls of sample(). The last step that had masks must have ended.
  void upload_masks(const StepMasks& masks);
  /// `logits` are those of the step's sample rows from `first` on. `results` is for all of them.
  void sample(const PackedStep& packed, int first, const Matrix& logits,
              const StepResults& results);
  /// Once all rows are drawn. `results` is null on a rank that got the draws from another.
  void commit(const PackedStep& packed, SampleResult* results);

 private:
  std::uint32_t* token_counts() const {
    return reinterpret_cast<std::uint32_t*>(token_counts_.get());
  }

  Ops& ops_;
  Context context_;
  std::int64_t vocab_size_;
  LogprobsMode logprobs_mode_;
  const Slots& slots_;
  Buffer token_counts_;
  Buffer spare_history_;
  Buffer host_masks_;
  Buffer masks_;
};

}  // namespace sailfin
