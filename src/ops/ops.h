#pragma once

#include <array>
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

/// What the ops will meet on one rank, so that a back end can refuse it before any weight is read.
struct LayerShapes {
  std::int64_t hidden = 0;
  /// The rank's share of each kind of gated MLP: the dense one, an expert and the shared expert.
  std::array<std::int64_t, 3> intermediate = {};
  /// As in RopeCacheArgs.
  std::int32_t rotary_dim = 0;
};

/// All that a workspace must be large enough for.
struct WorkspaceNeeds {
  StepLimits limits;
  /// Sparse if any layer is.
  AttentionShape attention;
  /// The most rows and Weight::code_columns of any weight that multiplies a whole step.
  std::int64_t widest_layer = 0;
  /// Logits come in at most `limits.sequences` rows of this width.
  std::int64_t vocab_size = 0;
  MoeNeeds moe;
  /// No context is longer.
  std::int32_t max_length = 0;
  LayerShapes layers;
};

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
///
/// If the cache has index keys, a row goes on with [index queries | index key], which are treated
/// as the queries and keys are.
struct RopeCacheArgs {
  Matrix qkv;
  AttentionShape shape;
  /// Without a scale, no norm.
  RmsNorm query_norm;
  RmsNorm key_norm;
  /// [positions][width]: the cosines of a position's width / 2 angles, then their sines.
  /// Angle i turns the pair of elements i and i + width / 2.
  const float* rotations = nullptr;
  Step step;
  LayerCache cache;
  /// That width, if it is not head_dim. The rest of a head stays as it is.
  std::int32_t rotary_dim = 0;
  RmsNorm index_query_norm;
  RmsNorm index_key_norm;
};

/// In a selection: the row has no further block.
inline constexpr std::int32_t kNoBlock = -1;

/// Chooses blocks for each row and KV head, among those that start at or before the row's position.
/// A block's score is the largest product of that head's index query with one of its index keys up
/// to that position. The blocks that the shape always takes come first, and then the highest
/// scores, the lower block among equals. Any scores, NaN too, give valid blocks.
struct SelectBlocksArgs {
  /// As RopeCacheArgs left it.
  Matrix qkv;
  AttentionShape shape;
  Step step;
  /// As in AttentionArgs.
  const std::byte* plan = nullptr;
  LayerCache cache;
  /// [rows][kv_heads][sparse.blocks]: the blocks in rising order, and then kNoBlock. Padding rows
  /// may hold anything.
  std::int32_t* selection = nullptr;
};

/// Causal softmax attention of the queries in `qkv` over the cache, scaled by head_dim^-0.5.
/// Query head h uses KV head h / (query_heads / kv_heads). Padding rows of the output are left.
struct AttentionArgs {
  /// Its rows may go on with index heads.
  Matrix qkv;
  AttentionShape shape;
  Step step;
  /// A copy on the device of what Ops::plan_attention wrote for this step and shape.
  const std::byte* plan = nullptr;
  LayerCache cache;
  /// [rows][query_heads * head_dim]
  Matrix output;
  /// For a sparse shape: the only blocks that are read, as Ops::select_blocks wrote them for this
  /// step, in this layer or an earlier one.
  const std::int32_t* selection = nullptr;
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
  /// Rows of ceil(vocabulary / 32) words. Bit t % 32 of word t / 32 allows token t.
  const std::uint32_t* masks = nullptr;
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
  virtual void address(const Context& context, const AddressArgs& args) = 0;
  virtual void rope_cache(const Context& context, const RopeCacheArgs& args) = 0;
  virtual void select_blocks(const Context& context, const SelectBlocksArgs& args) = 0;
  virtual void attention(const Context& context, const AttentionArgs& args) = 0;
  virtual void gather_rows(const Context& context, const GatherRowsArgs& args) = 0;
  virtual void count_tokens(const Context& context, const CountTokensArgs& args) = 0;
  virtual void sample(const Context& context, const SampleArgs& args) = 0;
};

}  // namespace sailfin
