#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "backends/planned_step.h"

namespace sailfin::harness {

struct SelectionOptions {
  /// Whether float32 holds every partial sum, so that ties must be broken as the contract says.
  bool is_exact = false;
  /// The relative error of the index keys in the cache.
  double key_error = 0;
  /// Where to write. Null means memory of the runner's own.
  std::int32_t* selection = nullptr;
};

/// Runs Ops::select_blocks on steps of a fixed number of rows.
class SelectionRunner {
 public:
  SelectionRunner(TestBench& bench, Random& random, const PagedCache& cache, StepLimits limits,
                  SelectionOptions options = {});

  /// Plans a step, and spoils the selection. Without index queries it draws some.
  void prepare(const std::vector<Chunk>& chunks, HostMatrix queries = {});
  void launch();
  /// Every list must be valid. In a sample, which takes in each chunk's first and last row, no
  /// block that was left may beat one that was taken by more than the rounding of their sums.
  void check();

  void run_and_check(const std::vector<Chunk>& chunks, HostMatrix queries = {});

 private:
  /// The bounds on a block's score.
  struct Score {
    double low = 0;
    double high = 0;
  };

  /// None if a product is not finite.
  std::vector<Score> score_blocks(const float* query, int sequence, int position) const;
  // Each says what is wrong with one row's and head's list, if anything is.
  std::string fault_of_form(std::span<const std::int32_t> list, int position) const;
  std::string fault_of_rank(std::span<const std::int32_t> list, int position,
                            std::span<const Score> scores) const;

  TestBench& bench_;
  Random& random_;
  const PagedCache& cache_;
  SelectionOptions options_;
  PlannedStep step_;
  std::size_t entries_;
  std::int32_t* selection_;
  std::vector<Chunk> chunks_;
  HostMatrix queries_;
};

}  // namespace sailfin::harness
