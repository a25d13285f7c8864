#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "checkpoint/config.h"
#include "checkpoint/rope_config.h"
#include "core/dtype.h"
#include "ops/moe.h"

namespace sailfin {

/// What may differ from one layer to the next.
struct LayerConfig {
  /// As AttentionShape::window.
  std::int32_t window = 0;
  /// Whether a mixture of experts takes the place of the MLP.
  bool has_experts = false;
};

/// What a family's checkpoints call a layer's mixture of experts, and each expert's projections.
struct MoeNames {
  std::string_view block = "mlp";
  std::string_view gate = "gate_proj";
  std::string_view up = "up_proj";
  std::string_view down = "down_proj";
};

/// What all layers with experts have in common.
struct MoeConfig {
  Routing routing;
  /// Of one expert.
  std::int32_t intermediate_size = 0;
  MoeNames names;
};

/// A decoder-only transformer, in terms that belong to no family. See describe_model().
struct ModelConfig {
  /// Such as "LlamaForCausalLM".
  std::string architecture;
  /// The type that the checkpoint says it was saved in.
  std::optional<DType> saved_type;

  std::int32_t vocab_size = 0;
  std::int32_t hidden_size = 0;
  std::int32_t intermediate_size = 0;
  std::int32_t query_heads = 0;
  std::int32_t kv_heads = 0;
  std::int32_t head_dim = 0;
  std::vector<LayerConfig> layers;
  /// Whether the user set the number of layers, so that the checkpoint may hold further ones.
  bool may_drop_layers = false;
  MoeConfig moe;

  float norm_epsilon = 0;
  RopeConfig rope;
  bool has_tied_embeddings = false;
  bool has_qkv_bias = false;
  bool has_output_bias = false;
  bool has_mlp_bias = false;
  bool has_qk_norm = false;

  /// The longest context that the model is made for.
  std::int32_t max_length() const { return rope.max_length; }
  std::int64_t query_width() const { return std::int64_t{query_heads} * head_dim; }
  std::int64_t kv_width() const { return std::int64_t{kv_heads} * head_dim; }
  bool has_experts() const;
  /// `intermediate_size`, or zero if no layer has a plain MLP.
  std::int64_t mlp_width() const;
};

/// What a family assumes where its config.json is silent.
struct FamilyDefaults {
  std::int32_t max_position_embeddings = 0;
  /// Unset means one for each query head.
  std::optional<std::int32_t> kv_heads;
  /// Unset means hidden_size / num_attention_heads.
  std::optional<std::int32_t> head_dim;
  double norm_epsilon = 1e-6;
  double rope_base = 10'000;
};

/// Reads the settings that all families spell alike. Biases, q/k norms, windows and experts
/// stay off.
ModelConfig read_shared_settings(const Config& config, const FamilyDefaults& defaults);

/// Reads the number of experts, and how many of them a token takes, in place of those of
/// `defaults`.
Routing read_routing(const Config& config, Routing defaults);

/// The intermediate size of one expert, which families keep under different keys.
std::int32_t read_expert_width(const Config& config, std::string_view key);

/// `sliding_window`: 4096 if the key is absent, and zero if it is null.
std::int32_t read_window(const Config& config);

/// Gives `window` to the layers that `layer_types` calls sliding, or, without that list, to those
/// from `first_layer` on. A window of zero is none.
void set_windows(const Config& config, std::int32_t window, std::int64_t first_layer,
                 ModelConfig& model);

}  // namespace sailfin
