#include "models/drafters/tap_projection.h"

#include <fmt/core.h>

namespace sailfin {

TapProjection::TapProjection(Builder& builder, const TapProjectionSpec& spec)
    : tap_norms_(spec.taps) {
  const std::int64_t hidden = builder.model().hidden_size;
  const std::int64_t width = std::int64_t{spec.taps} * spec.tap_width;
  fc_ = builder.weight({.name = "fc", .modules = {{"fc", hidden}}, .columns = width});
  for (int tap = 0; spec.norms_each_tap && tap < spec.taps; ++tap) {
    tap_norms_[tap] = builder.norm(fmt::format("fc_norm.{}", tap), spec.tap_width, spec.norm);
  }
  joined_ = builder.buffer({"joined", width});
  features_ = builder.buffer({"features", hidden});
  if (!spec.norms_all_taps) return;
  input_norm_ = builder.norm("input_norm", width, spec.norm);
  normed_ = builder.buffer({"normed taps", width});
}

void TapProjection::run(MicroBatch& batch) const {
  Matrix input = batch.rows_of(joined_);
  JoinRowsArgs join = {input};
  for (const Tap& tap : batch.args.taps) join.add(tap.output, tap_norms_[join.count]);
  batch.ops.join_rows(batch.context, join);
  if (input_norm_.scale != nullptr) {
    // All taps together may be wider than Ops::add_norm takes.
    JoinRowsArgs norm = {batch.rows_of(normed_)};
    norm.add(input, input_norm_);
    batch.ops.join_rows(batch.context, norm);
    input = norm.output;
  }
  batch.features = batch.rows_of(features_);
  batch.ops.linear(batch.context, {input, fc_, batch.features});
}

}  // namespace sailfin
