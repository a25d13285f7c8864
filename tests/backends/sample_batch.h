#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "backends/harness.h"

namespace sailfin::harness {

/// Rows of logits with their settings, each with a slot and a run of the step's rows of its own.
class SampleBatch {
 public:
  SampleBatch(TestBench& bench, int vocab_size, LogprobsMode mode = {})
      : bench_(bench), vocab_size_(vocab_size), mode_(mode) {}

  /// Sets the ranges of biases and alternatives. `counts` is the slot's, or else zeros. The draw is
  /// for kDrawPosition.
  void add(const std::vector<float>& logits, SampleRow row,
           const std::vector<LogitBias>& biases = {}, std::vector<std::uint32_t> counts = {},
           const std::vector<std::int32_t>& drafts = {});

  /// Gives the value for SampleRow::mask that allows only these tokens.
  std::int32_t add_mask(const std::vector<std::int32_t>& allowed);

  /// Gives the tokens.
  std::vector<std::int32_t> run();
  /// Also compares the tokens and the log-probabilities with the reference.
  std::vector<std::int32_t> run_and_check();

 private:
  void upload();
  std::span<std::uint32_t> counts_of(const SampleRow& row);
  const std::uint32_t* upload_masks();
  std::vector<float> masked(std::span<const float> logits, const SampleRow& row) const;
  void check_row(int index);
  /// `logits` are the adjusted ones in a processed mode.
  void check_logprobs(std::span<const float> logits, const SampleRow& row,
                      const ScoredToken& chosen);

  TestBench& bench_;
  int vocab_size_;
  LogprobsMode mode_;
  HostMatrix logits_;
  std::vector<SampleRow> rows_;
  std::vector<LogitBias> biases_;
  std::vector<std::vector<std::int32_t>> allowed_;
  std::vector<std::vector<std::uint32_t>> first_counts_;
  std::vector<std::uint32_t> counts_;
  std::vector<std::int32_t> tokens_;

  Context context_;
  Buffer results_;
  int alternative_count_ = 0;
  Buffer alternatives_;
  SampleArgs args_;
};

}  // namespace sailfin::harness
