#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string_view>
#include <variant>

#include "ops/add_layer_norm.h"
#include "ops/add_norm.h"
#include "ops/attention.h"
#include "ops/cap_logits.h"
#include "ops/context.h"
#include "ops/convolve_blocks.h"
#include "ops/delta_net.h"
#include "ops/device.h"
#include "ops/draft_choice.h"
#include "ops/draft_rows.h"
#include "ops/embed.h"
#include "ops/gate_rows.h"
#include "ops/gate_values.h"
#include "ops/gather_rows.h"
#include "ops/image_rows.h"
#include "ops/join_rows.h"
#include "ops/latent.h"
#include "ops/linear.h"
#include "ops/linear_gelu.h"
#include "ops/look_up.h"
#include "ops/lora_linear.h"
#include "ops/moe.h"
#include "ops/packed.h"
#include "ops/planner.h"
#include "ops/rope_cache.h"
#include "ops/sample.h"
#include "ops/sandwich_norm.h"
#include "ops/slots.h"
#include "ops/step.h"
#include "ops/weights.h"
#include "ops/workspace.h"

namespace sailfin {

// Every op: the method of Ops that queues it, and the arguments that its header describes.
// clang-format off
#define SAILFIN_FOR_EACH_OP(OP)           \
  OP(place_rows, PlaceRowsArgs)           \
  OP(embed, EmbedArgs)                    \
  OP(add_norm, AddNormArgs)               \
  OP(sandwich_norm, SandwichNormArgs)     \
  OP(linear, LinearArgs)                  \
  OP(lora_linear, LoraLinearArgs)         \
  OP(moe, MoeArgs)                        \
  OP(route_to_ranks, RouteToRanksArgs)    \
  OP(gate_rows, GateRowsArgs)             \
  OP(gate_values, GateValuesArgs)         \
  OP(rope_cache, RopeCacheArgs)           \
  OP(select_blocks, SelectBlocksArgs)     \
  OP(attention, AttentionArgs)            \
  OP(latent_cache, LatentCacheArgs)       \
  OP(latent_attention, LatentAttentionArgs) \
  OP(delta_net, DeltaNetArgs)             \
  OP(add_layer_norm, AddLayerNormArgs)    \
  OP(linear_gelu, LinearGeluArgs)         \
  OP(rotate_heads, RotateHeadsArgs)       \
  OP(packed_attention, PackedAttentionArgs) \
  OP(pool_rows, PoolRowsArgs)             \
  OP(cut_patches, CutPatchesArgs)           \
  OP(place_patches, PlacePatchesArgs)       \
  OP(pool_patches, PoolPatchesArgs)         \
  OP(clamp_values, ClampValuesArgs)         \
  OP(put_rows, PutRowsArgs)                 \
  OP(mix_axes, MixAxesArgs)                 \
  OP(gather_rows, GatherRowsArgs)         \
  OP(cap_logits, CapLogitsArgs)           \
  OP(count_tokens, CountTokensArgs)       \
  OP(sample, SampleArgs)                  \
  OP(commit_tokens, CommitTokensArgs)     \
  OP(look_up, LookUpArgs)                 \
  OP(shift_tokens, ShiftTokensArgs)       \
  OP(place_drafts, PlaceDraftsArgs)       \
  OP(join_rows, JoinRowsArgs)             \
  OP(convolve_blocks, ConvolveBlocksArgs) \
  OP(top_tokens, TopTokensArgs)           \
  OP(select_drafts, SelectDraftsArgs)     \
  OP(gate_markov, GateMarkovArgs)         \
  OP(store_drafts, StoreDraftsArgs)
// clang-format on

/// The first type only takes the comma that starts the list.
template <typename Unused, typename... Args>
using VariantOfRest = std::variant<Args...>;

#define SAILFIN_OP_TYPE(name, Args) , Args
/// An op as a value, which can be kept and run later.
using Op = VariantOfRest<void SAILFIN_FOR_EACH_OP(SAILFIN_OP_TYPE)>;
#undef SAILFIN_OP_TYPE

inline std::string_view name_of(const Op& op) {
#define SAILFIN_OP_NAME(name, Args) #name,
  static constexpr std::array kNames = {SAILFIN_FOR_EACH_OP(SAILFIN_OP_NAME)};
#undef SAILFIN_OP_NAME
  return kNames[op.index()];
}

/// The computations of a back end. Each is as large as a fusion, so that a model names neither
/// a device nor a weight format.
///
/// Unless they say otherwise, their matrices have Planner::activation_type(), and all pointers
/// are on the device. Rows never affect each other, except through the cache and the states.
class Ops {
 public:
  virtual ~Ops() = default;

  /// The source may go away once this returns. The weight is ready for work queued on `stream`.
  /// Throws what Planner::check_weight does.
  virtual std::unique_ptr<Weight> pack_weight(Stream& stream, const WeightSource& source) = 0;
  /// The same for one or more experts. They agree in their shape, activation, gating, coding,
  /// group size, padding, input scheme and in having biases; their scales, zero points and
  /// permutations are their own. Only a down projection is padded, by at most kMostRunPadding.
  virtual std::unique_ptr<ExpertWeights> pack_experts(Stream& stream,
                                                      std::span<const WeightSource> sources) = 0;
  virtual std::unique_ptr<Workspace> create_workspace(const WorkspaceNeeds& needs) = 0;

  /// Queues the op. Throws Error for more rows than the workspace was made for.
  virtual void run(const Context& context, const Op& op) = 0;

  // The same by name: ops.linear(context, {.input = ...}).
#define SAILFIN_OP_METHOD(name, Args) \
  void name(const Context& context, const Args& args) { run(context, args); }
  SAILFIN_FOR_EACH_OP(SAILFIN_OP_METHOD)
#undef SAILFIN_OP_METHOD
};

}  // namespace sailfin
