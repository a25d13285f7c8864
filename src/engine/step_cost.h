#pragma once

#include "models/model.h"
#include "models/vision/vision_spec.h"

namespace sailfin {

/// Estimates the time of a step from a model's size, on a nominal device of its kind. It reads no
/// clock, so that the drafts of a lone request repeat.
class StepCost {
 public:
  /// `weights` are those of one rank.
  StepCost(const ModelSpec& model, const WeightCensus& weights, const ModelOptions& options);

  /// Of a decode step, for `sequences` of that `length`, with `rows` each. `read_share` is as
  /// read_share() gives it.
  double seconds(int sequences, int rows, int length, double read_share = 1) const;
  /// What `rows` positions from `start` add to a step that is long enough to be bound by
  /// arithmetic.
  double chunk_seconds(int start, int rows) const;
  /// What a tile of so many tokens takes in that tower.
  double tower_seconds(const TowerSpec& tower, int tokens) const;
  /// What a step takes that reads all weights and does nothing with them.
  double empty_seconds() const;

 private:
  struct Speeds {
    double bytes = 0;
    double flops = 0;
    double seconds_per_layer = 0;
    // FLOP/s in a long step.
    double gemm = 0;
    double fp8_gemm = 0;
    double attention = 0;
  };

  static Speeds speeds_of(DeviceKind device);
  double gemm_seconds(const WeightCensus::Part& weights) const;

  Speeds speeds_;
  WeightCensus weights_;
  double layers_;
  int dp_size_;
  /// The chance that a token takes a given expert.
  double expert_share_ = 0;
  /// Of each sequence.
  double state_bytes_ = 0;
  // For each token of the context.
  double cache_bytes_ = 0;
  double attention_flops_ = 0;
  double prefill_flops_ = 0;
  /// The window of each attention layer that has one is no wider than this.
  int window_ = 0;
  /// Of the attention layers, those that have a window.
  double window_share_ = 0;
  /// The keys that sparse attention reads for a row. Zero means all.
  int sparse_keys_ = 0;
};

}  // namespace sailfin
