#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "checkpoint/config/config.h"
#include "models/layers/attention.h"
#include "models/layers/mlp.h"
#include "models/model_spec.h"

namespace sailfin {

/// What a family assumes where its config.json is silent.
struct FamilyDefaults {
  std::int32_t max_position_embeddings = 0;
  /// Unset means one for each query head.
  std::optional<std::int32_t> kv_heads;
  /// Unset means hidden_size / num_attention_heads.
  std::optional<std::int32_t> head_dim;
  double norm_epsilon = 1e-6;
  /// As NormSpec::offset.
  float norm_offset = 0;
  RopeDefaults rope;
  /// Whether `intermediate_size` means anything.
  bool has_mlp = true;
  /// A `hidden_act` that the family takes beside "silu".
  std::string_view activation = "swish";
  /// Whether `is_causal` is the family's to read.
  bool may_see_ahead = false;
  /// Unset means that the file must give them.
  std::optional<std::int32_t> vocab_size;
  std::optional<std::int32_t> query_heads;
  bool has_tied_embeddings = false;
  /// Whether the family reads a RoPE for each kind of layer, in place of one for all.
  bool has_layer_ropes = false;
  /// Those that it reads, and that other families refuse.
  std::span<const std::string_view> own_settings;
};

/// The parts of a model whose config.json has Llama's keys, for its family to adjust and compose.
struct LlamaLike {
  /// Its layers are counted, and still empty.
  ModelSpec model;
  // Biases, q/k norms and the window are off.
  AttentionSpec attention;
  MlpSpec mlp;

  /// The model with attention, under that layer's window, and the MLP in each layer.
  ModelSpec stack(const std::vector<std::int32_t>& windows) const;
};

LlamaLike read_llama_like(const Config& config, const FamilyDefaults& defaults);

}  // namespace sailfin
