#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string_view>

#include "ops/context.h"
#include "ops/device.h"
#include "ops/packed.h"
#include "ops/state.h"
#include "ops/step.h"
#include "ops/weights.h"
#include "ops/workspace.h"

namespace sailfin {

struct MeshOptions;

/// What is known of a rank's share of a weight before any of it is read.
struct WeightShape {
  /// For errors.
  std::string_view name;
  std::int64_t rows = 0;
  std::int64_t columns = 0;
  ActivationFn activation = ActivationFn::kNone;
};

/// What it takes to attend to SharedKeys, in terms of what a decode takes to read its own.
struct SharingCost {
  /// A pass over them takes as long as this many sequences would.
  double reads = 1;
  /// And a layer's added kernels as long as reading this much.
  double bytes = 0;
};

/// What a back end knows of one rank's device without using it: what it supports, how much memory
/// it needs, and how it splits attention. A device refuses and allocates by the same code, so a
/// planner can stand for one that is not there. Any thread may call it.
class Planner {
 public:
  virtual ~Planner() = default;

  virtual DeviceKind kind() const = 0;
  /// Whether streams run beside the host, so that the host can work a step ahead.
  virtual bool is_asynchronous() const = 0;
  /// The type of the activations between ops, for a model whose weights and cache are `type`.
  virtual DType activation_type(DType type) const = 0;

  // These throw Error if the back end has no kernels for it.
  /// With an FP8 cache it is asked a second time, about DType::kFloat8.
  virtual void check_support(DType type, const AttentionShape& shape) const = 0;
  /// For the ops of ops/packed.h.
  virtual void check_packed_support(DType type, const PackedHeads& heads) const = 0;
  /// Every coding of QuantizedWeight has kernels, so only the shape counts.
  virtual void check_weight(const WeightShape& weight) const = 0;

  /// The memory that Ops::create_workspace takes, but for small parts that do not grow with the
  /// limits. Throws Error for layers that the back end has no kernels for.
  virtual std::size_t workspace_bytes(const WorkspaceNeeds& needs) const = 0;
  /// The memory that Device::connect takes for `rank` of a mesh that has `local_ranks` on this
  /// host, if the devices reach each other as well as the options allow. Throws Error if no
  /// transport gives what was asked for.
  virtual std::size_t collective_bytes(const MeshOptions& options, int local_ranks,
                                       int rank) const = 0;

  /// The room that a plan needs for any step within `limits`, a multiple of 16.
  virtual std::size_t attention_plan_bytes(const AttentionShape& shape,
                                           const StepLimits& limits) const = 0;
  /// Divides a step's attention into work items, once for all layers of one shape. `context` is the
  /// one that its ops will get. So must be the scalars of `step`, which alone are read. `plan` is
  /// aligned to 16 bytes.
  virtual void plan_attention(const Context& context, const AttentionShape& shape,
                              std::span<const SequenceSpan> sequences, const Step& step,
                              std::span<std::byte> plan) const = 0;
  /// Unset if Step::shares_keys must not be set.
  virtual std::optional<SharingCost> sharing_cost(DType cache_type) const = 0;

  // The same for recurrent layers, all of which share one plan. As with attention, a span of more
  // than kMostDecodeRows needs Step::has_prefill, and any other Step::decode_rows.
  virtual std::size_t state_plan_bytes(const StepLimits& limits) const = 0;
  virtual void plan_states(std::span<const StateSpan> spans, std::span<std::byte> plan) const = 0;
};

}  // namespace sailfin
