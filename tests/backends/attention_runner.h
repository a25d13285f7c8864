#pragma once

#include <cstdint>
#include <vector>

#include "backends/planned_step.h"
#include "backends/sparse_test.h"
#include "core/range.h"

namespace sailfin::harness {

struct AttentionOptions {
  /// Queries are uniform in +- this, which gives scores a third of it as standard deviation.
  float query_bound = 6;
  /// The relative error of the keys in the cache.
  double key_error = 0;
  /// For a sparse shape: whether the layer has neither index heads nor index keys.
  bool lacks_indexer = false;
  bool is_gated = false;
  /// Unless it is zero, each head has a sink, which is uniform in +- this.
  float sink_bound = 0;
  /// In every chunk, those of these positions that it has make a whole span.
  Range whole;
};

/// Runs steps of a fixed number of rows, all at the same addresses and on one workspace.
class AttentionRunner {
 public:
  AttentionRunner(TestBench& bench, Random& random, const PagedCache& cache, StepLimits limits,
                  AttentionOptions options = {});

  /// For a sparse shape: the blocks of the next step's rows. Padding rows get wild ones.
  void select(Selection selection);
  /// Where they are on the device, for an indexer to write instead.
  std::int32_t* selection() const { return selection_; }

  /// Plans a step with new random queries, and poisons the output.
  void prepare(const std::vector<Chunk>& chunks);
  void launch();
  /// Padding rows must be as they were and the others finite. A sample of heads, which takes in
  /// each chunk's first and last row, must match a plain softmax in double precision.
  void check();

  void run_and_check(const std::vector<Chunk>& chunks);

 private:
  /// The positions that a head of the row reads, of those from `first` to `last`.
  std::vector<int> keys_read(const Selection& selection, int row, int head, int first,
                             int last) const;
  std::vector<Expected> expected_head(int row, int sequence, int head,
                                      std::span<const int> positions) const;

  TestBench& bench_;
  Random& random_;
  const PagedCache& cache_;
  AttentionOptions options_;
  PlannedStep step_;
  Matrix output_;
  std::int32_t* selection_ = nullptr;
  std::vector<Chunk> chunks_;
  HostMatrix queries_;
  /// Empty unless the layer is gated.
  HostMatrix gates_;
  std::vector<float> sinks_;
  const float* device_sinks_ = nullptr;
  WholeSpans whole_;
};

}  // namespace sailfin::harness
