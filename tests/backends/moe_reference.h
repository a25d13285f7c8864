#pragma once

// Ops::moe for one token in double precision, and how far from it a back end may be.

#include <cstdint>
#include <span>
#include <vector>

#include "backends/host_matrix.h"
#include "ops/moe.h"

namespace sailfin::harness {

/// Dequantized, with the columns in the order of the input.
struct HostExpert {
  HostMatrix gate_up;
  HostMatrix down;
  /// The static input scale of `down`, or zero.
  float gated_scale = 0;
  Gating gating;
  // Empty, or one for each row.
  std::vector<float> gate_up_bias;
  std::vector<float> down_bias;
};

/// Routing with its tables on the host. Empty ones stand for null.
struct HostRouting {
  Routing options;
  std::vector<float> selection_bias;
  std::vector<std::int32_t> expert_map;
  std::vector<float> logit_bias;
  std::vector<float> expert_scales;
};

struct Route {
  /// Global indices, the best first.
  std::vector<std::int32_t> experts;
  std::vector<double> weights;
  /// Whether the best expert that was left out is too far behind for float32 to choose it.
  bool is_clear = true;
};

Route route(const HostRouting& routing, const float* logits);

/// What a back end may round.
struct Precision {
  /// Of the weights, the gate and up values, the gated values, and each expert's output.
  DType type = DType::kFloat32;
  /// Whether products take E4M3 inputs. The layer's own input must then be exact in it.
  bool has_fp8_inputs = false;
};

/// `experts` are the local ones, and `shared` may be null. A token that reaches no local expert
/// has no tolerance.
std::vector<Expected> expected_moe(std::span<const HostExpert> experts, const Precision& precision,
                                   const HostRouting& routing, const Route& route,
                                   const float* input, const float* shared);

}  // namespace sailfin::harness
