#pragma once

// What the kernels take and need, as far as that is known without a GPU.

#include <cstddef>
#include <cstdint>
#include <string_view>

#include "backends/cuda/plans/gpu.h"
#include "backends/cuda/plans/tuning.h"
#include "ops/workspace.h"

namespace sailfin {
struct WeightShape;
}

namespace sailfin::cuda {

inline constexpr int kMostExperts = 512;
inline constexpr int kMostChoices = 32;
inline constexpr int kWidestNorm = 32768;
inline constexpr int kWidestSandwichNorm = 8192;
/// Only the kernels for heads of this width have registers to spare for sinks.
inline constexpr int kSinkHead = 64;
/// The part of a head that turns is two runs of whole vectors.
inline constexpr int kRotaryMultiple = 16;

// All throw Error for a model that has no kernels.
/// Rows must be whole 16-byte vectors.
void check_width(std::int64_t width, std::string_view what = "a layer of the model");
void check_norm_width(std::int64_t width);
void check_sandwich_width(std::int64_t width);
void check_sink_head(std::int32_t head_dim);
void check_rotary_dim(std::int32_t rotary_dim);
void check_weight_support(const WeightShape& weight);
void check_attention_support(DType type, const AttentionShape& shape);
void check_delta_net_support(const DeltaNetShape& shape);
void check_routing_support(const WorkspaceNeeds& needs);

/// Sampling, products, DeltaNet and sparse attention never run at once, so they share this much
/// memory.
std::size_t scratch_bytes_for(const Gpu& gpu, const WorkspaceNeeds& needs, const Tuning& tuning);

}  // namespace sailfin::cuda
