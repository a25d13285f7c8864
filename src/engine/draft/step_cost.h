#pragma once

#include "models/model.h"

namespace sailfin {

/// Estimates the time of a decode step from a model's size, on a nominal device of its kind. It
/// reads no clock, so that the drafts of a lone request repeat. Only its ratios matter.
class StepCost {
 public:
  /// `weights` are those of one rank.
  StepCost(const ModelSpec& model, const WeightCensus& weights, const ModelOptions& options);

  /// For `sequences` of that `length`, with `rows` each. `read_share` is as read_share() gives it.
  double seconds(int sequences, int rows, int length, double read_share = 1) const;

 private:
  struct Speeds {
    double bytes = 0;
    double flops = 0;
    double seconds_per_layer = 0;
  };

  static Speeds speeds_of(DeviceKind device);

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
};

}  // namespace sailfin
