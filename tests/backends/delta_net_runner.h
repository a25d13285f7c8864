#pragma once

#include <cstdint>
#include <limits>
#include <vector>

#include "backends/harness.h"

namespace sailfin::harness {

/// Positions `begin` up to `end` of the runner's one text.
struct DeltaSpan {
  static constexpr int kOwn = -2;

  /// States are numbered from zero.
  int state = 0;
  int begin = 0;
  int end = 0;
  /// Another state to start from. At position zero there is none.
  int source = kOwn;
  int snapshot = kNoState;
  int snapshot_position = 0;
  /// From here on the rows are not the text's, but NaN in the part that `wrong_part` counts, among
  /// q, k, v, b and a. So a rejected draft that leaves any trace is seen.
  int first_wrong = std::numeric_limits<int>::max();
  int wrong_part = 1;
};

struct DeltaOptions {
  /// The fastest decay of a head, in e-folds for each token. The others are slower.
  float decay = 0.02F;
  bool has_sigmoid_gate = false;
  /// Whether one matrix has all of a row's inputs.
  bool is_fused = false;
  /// Makes the keys nearly the same, which is the hard case for a chunk's inverse.
  bool repeats_token = false;
};

/// Runs steps of a fixed number of rows, all at the same addresses, on states that are scattered
/// over poisoned pages. Its reference is the plain recurrence in double precision.
class DeltaNetRunner {
 public:
  static constexpr int kStates = 12;

  DeltaNetRunner(TestBench& bench, Random& random, const DeltaNetShape& shape, int text_length,
                 int rows, DeltaOptions options = {});

  /// Plans a step, with scalars that are at least those of `least`, and poisons the output.
  void prepare(const std::vector<DeltaSpan>& spans, Step least = {});
  void launch();
  /// Rows of the text must match the reference, wrong ones must be spoilt, and the others must be
  /// as they were. Returns the output.
  HostMatrix check();

  HostMatrix run_and_check(const std::vector<DeltaSpan>& spans);

 private:
  void lay_out_states();
  /// [position][channel]
  std::vector<double> convolve() const;
  void compute_reference(const std::vector<double>& convolved, int head);

  TestBench& bench_;
  Random& random_;
  DeltaNetShape shape_;
  DeltaOptions options_;
  Context context_;
  /// A row is [q | k | v | z | b | a], and some padding.
  HostMatrix text_;
  HostMatrix convolution_, a_log_, dt_bias_, norm_;
  /// [position][value_heads * value_dim]
  std::vector<Expected> expected_;

  DeltaNetArgs args_;
  int pages_per_state_ = 0;
  std::vector<std::byte> plan_;
  std::byte* device_plan_;
  std::int32_t* positions_;
  std::vector<DeltaSpan> spans_;
};

}  // namespace sailfin::harness
