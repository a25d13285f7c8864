#pragma once

#include <cstdint>

#include "engine/config/settings.h"
#include "engine/worker/step_packer.h"
#include "ops/ops.h"

namespace sailfin {

/// Queues sampling, and owns what it keeps on the device from one step to the next.
class Sampler {
 public:
  Sampler(Device& device, const Context& context, const Settings& settings, int vocab_size);

  /// The device memory that one takes.
  static std::size_t bytes(const Settings& settings, int vocab_size);

  std::int32_t* last_tokens() const { return state_.last_tokens; }

  /// Gives a slot the penalty counts of the sequence that has just taken it.
  void rebuild_counts(const PackedHistory& history);
  /// For the next calls of sample(). The last step that had masks must have ended.
  void upload_masks(const StepMasks& masks);
  /// `logits` are those of the step's sample rows from `first` on. `results` is for all of them.
  void sample(const PackedStep& packed, int first, const Matrix& logits, SampleResult* results);

 private:
  Ops& ops_;
  Context context_;
  std::int64_t vocab_size_;
  Buffer last_tokens_;
  Buffer token_counts_;
  Buffer spare_history_;
  Buffer host_masks_;
  Buffer masks_;
  SamplerState state_;
};

}  // namespace sailfin
