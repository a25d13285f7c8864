#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "checkpoint/config/config.h"
#include "core/dtype.h"
#include "models/rope/rope_config.h"
#include "ops/moe.h"
#include "ops/step.h"

namespace sailfin {

/// The keys that a layer attends to.
enum class KeyChoice : std::uint8_t {
  kAll,
  /// The blocks that its own indexer selects.
  kSelected,
  /// The blocks of the last layer that selected any.
  kReused,
};

/// What may differ from one layer to the next.
struct LayerConfig {
  /// As AttentionShape::window.
  std::int32_t window = 0;
  /// Whether a mixture of experts takes the place of the MLP.
  bool has_experts = false;
  KeyChoice keys = KeyChoice::kAll;

  bool has_indexer() const { return keys == KeyChoice::kSelected; }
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
  /// Whether each layer has a Routing::selection_bias.
  bool has_selection_bias = false;
  /// The intermediate size of an expert that all tokens take, or zero.
  std::int32_t shared_size = 0;
};

/// A decoder-only transformer, in terms that belong to no family. See describe_model().
struct ModelSpec {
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
  /// For the layers that do not attend to all keys.
  SparseShape sparse;
  /// Whether the checkpoint may hold an indexer for a layer that has none.
  bool may_drop_indexers = false;
  /// What a checkpoint may hold beside the text model.
  std::vector<std::string> unused_modules;

  float norm_epsilon = 0;
  /// A norm's scale is its weight plus this.
  float norm_offset = 0;
  Gating gating;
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
  std::int32_t rotary_dim() const { return rope.width == 0 ? head_dim : rope.width; }
  bool has_experts() const;
  std::int64_t indexers() const;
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
  bool may_rotate_partly = false;
  /// A `hidden_act` that the family takes beside "silu".
  std::string_view activation = "swish";
};

/// Reads the settings that all families spell alike. Biases, q/k norms, windows and experts
/// stay off.
ModelSpec read_shared_settings(const Config& config, const FamilyDefaults& defaults);

/// Reads the number of experts, and how many of them a token takes, in place of those of
/// `defaults`.
Routing read_routing(const Config& config, Routing defaults);

/// The intermediate size of one expert, which families keep under different keys.
std::int32_t read_expert_width(const Config& config, std::string_view key);

/// The same for an MLP that is no routed expert.
std::int32_t read_mlp_width(const Config& config, std::string_view key, std::int32_t fallback);

// Each reads a list with an entry for each layer, or more if the model may drop layers.
/// The entries are integers, and all but zero are true.
std::vector<bool> read_layer_switches(const Config& config, std::string_view key,
                                      const ModelSpec& model);
/// The entries are among `kinds`, and the second is true.
std::vector<bool> read_layer_kinds(const Config& config, std::string_view key,
                                   const std::array<std::string_view, 2>& kinds,
                                   const ModelSpec& model);

/// `sliding_window`: 4096 if the key is absent, and zero if it is null.
std::int32_t read_window(const Config& config);

/// Gives `window` to the layers that `layer_types` calls sliding, or, without that list, to those
/// from `first_layer` on. A window of zero is none.
void set_windows(const Config& config, std::int32_t window, std::int64_t first_layer,
                 ModelSpec& model);

}  // namespace sailfin
