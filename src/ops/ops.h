#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>

#include "ops/workspace.h"
#include "ops/embed.h"
#include "ops/add_norm.h"
#include "ops/linear.h"
#include "ops/rope_cache.h"
#include "ops/attention.h"
#include "ops/gather_rows.h"
#include "ops/sample.h"
#include "ops/device.h"
#include "ops/moe.h"
#include "ops/step.h"
#include "ops/weights.h"

namespace sailfin {

/// Where and how an op runs.
struct Context {
  Stream* stream = nullptr;
  Workspace* workspace = nullptr;
  /// The most multiprocessors that a persistent kernel may occupy. Zero means all.
  int sm_budget = 0;
  /// Whether a side stream may hold some multiprocessors for a while, so that work should not be
  /// dealt to them ahead.
  bool is_contended = false;
};

/// The computations of a back end. Each is as large as a fusion, so that a model names neither
/// a device nor a weight format.
///
/// Unless they say otherwise, their matrices have Device::activation_type(), and all pointers
/// are on the device. Rows never affect each other, except through the cache.
class Ops {
 public:
  virtual ~Ops() = default;

  /// Throws Error if the back end has no kernels for such a model. With an FP8 cache it is asked a
  /// second time, about DType::kFloat8.
  virtual void check_support(DType type, const AttentionShape& shape) const = 0;
  /// The source may go away once this returns. The weight is ready for work queued on `stream`.
  /// Throws Error for a form that the back end has no kernels for.
  virtual std::unique_ptr<Weight> pack_weight(Stream& stream, const WeightSource& source) = 0;
  /// The same for one or more experts without biases. They agree in their shape, activation,
  /// gating, coding, group size, padding and input scheme; their scales, zero points and
  /// permutations are their own. Only a down projection is padded, by at most kMostRunPadding.
  virtual std::unique_ptr<ExpertWeights> pack_experts(Stream& stream,
                                                      std::span<const WeightSource> sources) = 0;
  virtual std::unique_ptr<Workspace> create_workspace(const WorkspaceNeeds& needs) = 0;
  /// The memory that create_workspace takes, but for small parts that do not grow with the limits.
  /// Throws Error for layers that the back end has no kernels for.
  virtual std::size_t workspace_bytes(const WorkspaceNeeds& needs) const = 0;

  /// The room that a plan needs for any step within `limits`, a multiple of 16.
  virtual std::size_t attention_plan_bytes(const AttentionShape& shape,
                                           const StepLimits& limits) const = 0;
  /// Divides a step's attention into work items, on the host, once for all layers of one shape.
  /// `rows` is Step::rows. `plan` is aligned to 16 bytes.
  virtual void plan_attention(const Context& context, const AttentionShape& shape,
                              std::span<const SequenceSpan> sequences, std::int32_t rows,
                              std::span<std::byte> plan) = 0;

  virtual void embed(const Context& context, const EmbedArgs& args) = 0;
  virtual void add_norm(const Context& context, const AddNormArgs& args) = 0;
  virtual void linear(const Context& context, const LinearArgs& args) = 0;
  /// Throws Error for more rows than the workspace was made for.
  virtual void moe(const Context& context, const MoeArgs& args) = 0;
  virtual void route_to_ranks(const Context& context, const RouteToRanksArgs& args) = 0;
  virtual void rope_cache(const Context& context, const RopeCacheArgs& args) = 0;
  virtual void select_blocks(const Context& context, const SelectBlocksArgs& args) = 0;
  virtual void attention(const Context& context, const AttentionArgs& args) = 0;
  virtual void gather_rows(const Context& context, const GatherRowsArgs& args) = 0;
  virtual void count_tokens(const Context& context, const CountTokensArgs& args) = 0;
  virtual void sample(const Context& context, const SampleArgs& args) = 0;
};

}  // namespace sailfin
