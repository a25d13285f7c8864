#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "backends/harness.h"

namespace sailfin::harness {

/// Rows of logits with their settings, and a sampler's state with one slot for each.
class SampleBatch {
 public:
  SampleBatch(TestBench& bench, int vocab_size) : bench_(bench), vocab_size_(vocab_size) {}

  /// Sets the range of biases. `counts` is the slot's state, or else zeros.
  void add(const std::vector<float>& logits, SampleRow row,
           const std::vector<LogitBias>& biases = {}, std::vector<std::uint32_t> counts = {});

  /// Gives the value for SampleRow::mask that allows only these tokens.
  std::int32_t add_mask(const std::vector<std::int32_t>& allowed);

  /// Gives the tokens. The state carries over to the next run.
  std::vector<std::int32_t> run();
  /// Also compares the tokens, the log-probabilities and the new state with the reference.
  std::vector<std::int32_t> run_and_check();

 private:
  void upload();
  std::span<std::uint32_t> counts_of(const SampleRow& row);
  const std::uint32_t* upload_masks();
  std::vector<float> masked(std::span<const float> logits, const SampleRow& row) const;
  /// Also updates the state that is expected.
  void check_row(int index);

  TestBench& bench_;
  int vocab_size_;
  HostMatrix logits_;
  std::vector<SampleRow> rows_;
  std::vector<LogitBias> biases_;
  std::vector<std::vector<std::int32_t>> allowed_;
  std::vector<std::vector<std::uint32_t>> first_counts_;
  std::vector<std::uint32_t> counts_;
  std::vector<std::int32_t> last_tokens_;

  Context context_;
  Buffer results_;
  SampleArgs args_;
};

}  // namespace sailfin::harness
