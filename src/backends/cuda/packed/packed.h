#pragma once

// The ops of encoders and vision towers.

#include "backends/cuda/queue.h"
#include "ops/add_layer_norm.h"
#include "ops/linear_gelu.h"
#include "ops/packed.h"

namespace sailfin::cuda {

/// Picks one of the two below.
void launch_packed_attention(const Queue& queue, const PackedAttentionArgs& args);
void launch_hopper_packed_attention(const Queue& queue, const PackedAttentionArgs& args);
void launch_portable_packed_attention(const Queue& queue, const PackedAttentionArgs& args);

void launch_rotate_heads(const Queue& queue, const RotateHeadsArgs& args);
void launch_pool_rows(const Queue& queue, const PoolRowsArgs& args);
void launch_add_layer_norm(const Queue& queue, const AddLayerNormArgs& args);
/// In place.
void launch_gelu(const Queue& queue, Gelu gelu, const Matrix& values);

}  // namespace sailfin::cuda
