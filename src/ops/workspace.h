#pragma once

#include <cstdint>
#include <vector>

#include "ops/delta_net.h"
#include "ops/moe.h"
#include "ops/step.h"

namespace sailfin {

/// What the ops will meet on one rank, so that a back end can refuse it before any weight is read.
struct LayerShapes {
  std::int64_t hidden = 0;
  /// Each distinct RopeCacheArgs::rotary_dim.
  std::vector<std::int32_t> rotary_dims;
  /// The width of any heads that have AttentionArgs::sinks, or zero.
  std::int32_t sink_head_dim = 0;
  bool has_sandwich_norms = false;
};

/// The most of any Ops::lora_linear. Both are zero if there is none.
struct LoraNeeds {
  std::int32_t factors = 0;
  std::int32_t slices = 0;
};

/// All that a workspace must be large enough for.
struct WorkspaceNeeds {
  StepLimits limits;
  /// Each distinct shape. One without a window serves for any window.
  std::vector<AttentionShape> attention;
  /// The most rows and Weight::code_columns of any weight that multiplies a whole step.
  std::int64_t widest_layer = 0;
  /// Logits come in at most `limits.sequences` rows of this width.
  std::int64_t vocab_size = 0;
  MoeNeeds moe;
  /// No context is longer.
  std::int32_t max_length = 0;
  LayerShapes layers;
  /// Each distinct shape.
  std::vector<DeltaNetShape> delta_nets;
  bool has_fp8_cache = false;
  LoraNeeds lora;
};

/// The scratch memory of the ops of one stream. Its content is the back end's own.
class Workspace {
 public:
  explicit Workspace(const WorkspaceNeeds& needs) : needs(needs) {}
  virtual ~Workspace() = default;

  const WorkspaceNeeds needs;
};

}  // namespace sailfin
