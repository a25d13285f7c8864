#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>

#include "core/matrix.h"
#include "ops/device.h"
#include "ops/moe.h"
#include "ops/sampling.h"
#include "ops/step.h"
#include "ops/weights.h"

namespace sailfin {

/// The scratch memory of the ops of one stream. Its content is the back end's own.
class Workspace {
 public:
  virtual ~Workspace() = default;
};

/// All that a workspace must be large enough for.
struct WorkspaceNeeds {
  StepLimits limits;
  AttentionShape attention;
  /// The most rows and Weight::code_columns of any weight that multiplies a whole step.
  std::int64_t widest_layer = 0;
  /// Logits come in at most `limits.sequences` rows of this width.
  std::int64_t vocab_size = 0;
  MoeNeeds moe;
};

/// Where and how an op runs.
struct Context {
  Stream* stream = nullptr;
  Workspace* workspace = nullptr;
  /// The most multiprocessors that a persistent kernel may occupy. Zero means all.
  int sm_budget = 0;
};

// Unless they say otherwise, the matrices below have Device::activation_type(), and all pointers
// are on the device. Rows never affect each other, except through the cache.

struct EmbedArgs {
  /// As Step::tokens.
  const std::int32_t* tokens = nullptr;
  const std::int32_t* last_tokens = nullptr;
  /// May be the weight of a linear layer too.
  const Weight* table = nullptr;
  /// The token of the table's first row. Tokens that it lacks give zeros.
  std::int32_t first_token = 0;
  Matrix output;
};

/// Ends a sublayer: residual += partial, then output = norm(residual).
struct AddNormArgs {
  /// Without data, the residual stays as it is.
  Matrix partial;
  Matrix residual;
  RmsNorm norm;
  Matrix output;
  /// If it is set, the output is for one product with this weight alone, which says `is_prepared`.
  /// The back end may then leave it in the form that the weight takes.
  const Weight* reader = nullptr;
  /// See MoeArgs::is_for_norm.
  bool follows_moe = false;
};

/// output = activation(input * weight^T + bias), accumulated in float32.
struct LinearArgs {
  Matrix input;
  const Weight* weight = nullptr;
  /// May be float32 whatever the input's type, if the weight has no activation and no bias.
  Matrix output;
  /// Whether the input is all that add_norm wrote with this weight as its `reader`.
  bool is_prepared = false;
  /// As in AddNormArgs. The product with that weight then names this one as its `writer`.
  const Weight* reader = nullptr;
  const Weight* writer = nullptr;
};

/// For each row of [queries | keys | values]: normalizes each query and key head if there is a
/// norm, rotates them, leaves the queries in place, and writes the keys and values to the cache.
struct RopeCacheArgs {
  Matrix qkv;
  AttentionShape shape;
  /// Without a scale, no norm.
  RmsNorm query_norm;
  RmsNorm key_norm;
  /// [positions][head_dim]: the cosines of a position's head_dim / 2 angles, then their sines.
  /// Angle i turns the pair of elements i and i + head_dim / 2.
  const float* rotations = nullptr;
  Step step;
  LayerCache cache;
};

/// Causal softmax attention of the queries in `qkv` over the cache, scaled by head_dim^-0.5.
/// Query head h uses KV head h / (query_heads / kv_heads). Padding rows of the output are left.
struct AttentionArgs {
  Matrix qkv;
  AttentionShape shape;
  Step step;
  /// A copy on the device of what Ops::plan_attention wrote for this step and shape.
  const std::byte* plan = nullptr;
  LayerCache cache;
  /// [rows][query_heads * head_dim]
  Matrix output;
};

/// output[i] = input[rows[i]]
struct GatherRowsArgs {
  Matrix input;
  const std::int32_t* rows = nullptr;
  Matrix output;
};

/// Rebuilds one slot's row of SamplerState::token_counts.
struct CountTokensArgs {
  std::uint32_t* counts = nullptr;
  std::int64_t vocab_size = 0;
  /// The prompt, then what was generated.
  const std::int32_t* tokens = nullptr;
  std::int32_t prompt_length = 0;
  std::int32_t length = 0;
};

struct SampleArgs {
  /// float32, and left as it is.
  Matrix logits;
  const SampleRow* rows = nullptr;
  const LogitBias* biases = nullptr;
  SamplerState state;
  /// One for each row, in memory from Device::allocate_host.
  SampleResult* results = nullptr;
};

/// The computations of a back end. Each is as large as a fusion, so that a model names neither
/// a device nor a weight format.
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
  /// coding, group size, padding and input scheme; their scales, zero points and permutations are
  /// their own. Only a down projection may be padded, by at most kMostRunPadding columns.
  virtual std::unique_ptr<ExpertWeights> pack_experts(Stream& stream,
                                                      std::span<const WeightSource> sources) = 0;
  virtual std::unique_ptr<Workspace> create_workspace(const WorkspaceNeeds& needs) = 0;
  /// The memory that create_workspace takes, but for small parts that do not grow with the limits.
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
  virtual void address(const Context& context, const AddressArgs& args) = 0;
  virtual void rope_cache(const Context& context, const RopeCacheArgs& args) = 0;
  virtual void attention(const Context& context, const AttentionArgs& args) = 0;
  virtual void gather_rows(const Context& context, const GatherRowsArgs& args) = 0;
  virtual void count_tokens(const Context& context, const CountTokensArgs& args) = 0;
  virtual void sample(const Context& context, const SampleArgs& args) = 0;
};

}  // namespace sailfin
