#include "backends/cuda/plans/op_limits.h"

#include <algorithm>
#include <array>
#include <limits>

#include "backends/cuda/plans/attention_plan.h"
#include "backends/cuda/plans/latent_plan.h"
#include "backends/cuda/plans/packed_limits.h"
#include "backends/cuda/plans/sparse_plan.h"
#include "backends/cuda/plans/state_plan.h"
#include "core/error.h"
#include "core/math.h"
#include "ops/planner.h"

namespace sailfin::cuda {
namespace {

/// Room for one layer of an FP8 cache in 16 bits. A longer context is widened tile by tile.
std::size_t widened_bytes(const WorkspaceNeeds& needs, const AttentionShape& shape) {
  constexpr std::size_t kMost = std::size_t{512} << 20;
  if (!needs.has_fp8_cache) return 0;
  const std::size_t key_bytes = 2 * sizeof(std::uint16_t) * shape.kv_heads * shape.head_dim;
  return std::min(key_bytes * round_up(needs.max_length, kLargestPage), kMost);
}

void check_type(DType type) {
  if (type == DType::kFloat32) {
    fail("the GPU kernels do not take float32; use --dtype bfloat16 or float16, or --device cpu");
  }
}

}  // namespace

void check_width(std::int64_t width, std::string_view what) {
  constexpr int kVector = 8;
  if (width % kVector == 0) return;
  fail("{} is {} wide, and the GPU kernels need a multiple of {}; use --device cpu", what, width,
       kVector);
}

void check_norm_width(std::int64_t width) {
  if (width <= kWidestNorm) return;
  fail("the model is {} wide, and the GPU kernels take up to {}; use --device cpu", width,
       kWidestNorm);
}

void check_sandwich_width(std::int64_t width) {
  if (width <= kWidestSandwichNorm) return;
  fail(
      "the model is {} wide, and with norms after its sublayers the GPU kernels take up to {}; use "
      "--device cpu",
      width, kWidestSandwichNorm);
}

void check_sink_head(std::int32_t head_dim) {
  if (head_dim == kSinkHead) return;
  fail("the model's heads are {} wide, and with sinks the GPU kernels take {}; use --device cpu",
       head_dim, kSinkHead);
}

void check_rotary_dim(std::int32_t rotary_dim) {
  if (rotary_dim % kRotaryMultiple == 0) return;
  fail(
      "partial_rotary_factor has RoPE turn {} elements of a head, and the GPU kernels take "
      "multiples of {}; use --device cpu",
      rotary_dim, kRotaryMultiple);
}

void check_weight_support(const WeightShape& weight) {
  check_width(weight.columns, fmt::format("the input of {}", weight.name));
  if (weight.activation == ActivationFn::kNone) return;
  check_width(weight.rows / 2, fmt::format("the output of {}", weight.name));
}

void check_attention_support(DType type, const AttentionShape& shape) {
  check_type(type);
  if (shape.is_latent()) return check_latent_support(shape);
  if (std::ranges::count(std::array{64, 128, kWideHead, kSplitHead}, shape.head_dim) == 0) {
    fail(
        "the model's heads are {} wide, and the GPU kernels take 64, 128, 256 or 512; use --device "
        "cpu",
        shape.head_dim);
  }
  if (shape.sees_whole_span && shape.head_dim == kSplitHead) {
    fail("the GPU kernels take no block drafter with heads of {}; use another", kSplitHead);
  }
  if (shape.is_sparse()) check_sparse_support(shape);
}

void check_packed_heads(DType type, const PackedHeads& heads) {
  check_type(type);
  check_width(heads.head_dim, "a head of the model");
  if (heads.head_dim >= kNarrowestPackedHead && heads.head_dim <= kWidestPackedHead) return;
  fail(
      "the model's heads are {} wide, and without a KV cache the GPU kernels take {} to {}; use "
      "--device cpu",
      heads.head_dim, kNarrowestPackedHead, kWidestPackedHead);
}

void check_layer_norm_width(std::int64_t width) {
  check_width(width, "a LayerNorm");
  if (width <= kWidestLayerNorm) return;
  fail("a LayerNorm is {} wide, and the GPU kernels take up to {}; use --device cpu", width,
       kWidestLayerNorm);
}

void check_delta_net_support(const DeltaNetShape& shape) {
  if (shape.key_dim != kDeltaDim || shape.value_dim != kDeltaDim || shape.taps != kDeltaTaps) {
    fail(
        "the model's Gated DeltaNet has keys of {}, values of {} and a convolution of {}, and the "
        "GPU kernels take {}, {} and {}; use --device cpu",
        shape.key_dim, shape.value_dim, shape.taps, kDeltaDim, kDeltaDim, kDeltaTaps);
  }
  if (shape.value_heads > kMostDeltaGroup * shape.key_heads) {
    fail(
        "the model's Gated DeltaNet has {} value heads for each key head, and the GPU kernels take "
        "up to {}; use --device cpu",
        shape.value_heads / shape.key_heads, kMostDeltaGroup);
  }
}

void check_routing_support(const WorkspaceNeeds& needs) {
  const MoeNeeds& moe = needs.moe;
  if (moe.experts.value > kMostExperts || moe.top_k > kMostChoices) {
    fail(
        "the model takes {} of {} experts, and the GPU kernels take up to {} of {}; use --device "
        "cpu",
        moe.top_k, moe.experts.value, kMostChoices, kMostExperts);
  }
  const int most_rows = (std::numeric_limits<int>::max() / 2) / moe.top_k / moe.dp_size;
  if (needs.limits.rows > most_rows) {
    fail("the GPU kernels route up to {} tokens at once; lower --max-num-batched-tokens",
         most_rows);
  }
}

std::size_t scratch_bytes_for(const Gpu& gpu, const WorkspaceNeeds& needs, const Tuning& tuning) {
  // With adapters, and where only cuBLASLt takes FP8, the sums before a gate lie beside the
  // prepared input, and are aligned.
  const bool has_both = needs.lora.slices > 0 || (gpu.has.fp8_gemm && !gpu.has.wgmma);
  const std::int64_t beside = has_both ? needs.layers.hidden + 128 : 0;
  const std::size_t products = std::size_t{2} * needs.limits.rows * (needs.widest_layer + beside);
  std::size_t chunks = 0;
  for (const DeltaNetShape& shape : needs.delta_nets) {
    chunks = std::max<std::size_t>(chunks, ChunkScratch(shape, needs.limits.rows).end);
  }
  std::size_t attention = 0;
  for (const AttentionShape& shape : needs.attention) {
    if (shape.is_latent()) {
      attention = std::max(attention, LatentPlanner(gpu, tuning, shape).scratch_bytes(needs));
      continue;
    }
    attention = std::max(
        attention,
        shape.is_sparse()
            ? SparsePlanner(tuning, shape).scratch_bytes(needs.limits.rows, needs.max_length)
            : widened_bytes(needs, shape));
  }
  return std::max(
      {products, sizeof(float) * needs.limits.sequences * needs.vocab_size, attention, chunks});
}

}  // namespace sailfin::cuda
