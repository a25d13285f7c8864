#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "images/preprocessing.h"
#include "ops/image_rows.h"
#include "ops/linear_gelu.h"
#include "ops/packed.h"

namespace sailfin {

/// One step from the states of patches towards the embeddings of tokens.
struct ProjectorStep {
  enum class Kind : std::uint8_t {
    kLayerNorm,
    kLinear,
    /// Sets the patches of a token side by side.
    kJoin,
    /// Takes their mean, standardizes it if there is a module, and applies a norm without a weight.
    kPool,
  };

  Kind kind = Kind::kJoin;
  std::string module;
  // Of a linear layer.
  std::int32_t outputs = 0;
  bool has_bias = true;
  std::optional<Gelu> gelu;
};

/// Makes one plane of an image's features.
struct ProjectorSpec {
  /// It reads the states after so many layers.
  std::int32_t depth = 0;
  std::vector<ProjectorStep> steps;
};

/// The modules within one of a tower's layers.
struct TowerLayerNames {
  std::string attention_norm = "layer_norm1";
  /// One for all three, or one for each.
  std::vector<std::string> qkv = {"self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"};
  std::string attention_output = "self_attn.out_proj";
  std::string mlp_norm = "layer_norm2";
  /// With two, the first is a gate.
  std::vector<std::string> up = {"mlp.fc1"};
  std::string down = "mlp.fc2";
};

/// RoPE by a patch's row and column.
struct PatchRope {
  /// As PlacePatchesArgs::frequencies. Empty means no RoPE.
  std::vector<float> frequencies;
  /// The values of a head of queries or keys, in the order that pairs i with i + head_dim / 2.
  /// Empty means their own.
  std::vector<std::int32_t> order;
};

/// A vision transformer, in terms that belong to no family.
struct TowerSpec {
  std::int32_t hidden = 0;
  std::int32_t intermediate = 0;
  std::int32_t layers = 0;
  PackedHeads heads;
  float epsilon = 0;
  Gelu gelu = Gelu::kTanh;
  /// Gemma's layers have RMS norms before and after each sublayer and on every head, no biases, and
  /// scores that are not scaled. Others have LayerNorms and biases.
  bool has_gemma_layers = false;
  /// Whether each of a layer's products has bounds for its input and its output.
  bool has_bounds = false;

  // As in CutPatchesArgs and PatchGrid.
  std::int32_t patch_side = 0;
  std::int32_t frames = 0;
  std::int32_t merge = 1;
  std::string patch_module;
  bool has_patch_bias = true;

  PlaceTable place_kind = PlaceTable::kNone;
  std::string place_tensor;
  std::int32_t place_side = 0;
  PatchRope rope;
  /// Of the embedded patches, if they have one.
  std::string first_norm;

  /// What the layers' numbers follow.
  std::string layers_module;
  TowerLayerNames names;
  /// The first takes the place of the tokens' embeddings. As in DeepStack, each further one is
  /// added after one of the language model's first layers.
  std::vector<ProjectorSpec> projectors;
  /// For a module, what it is called in checkpoints that lack it.
  std::vector<std::pair<std::string, std::string>> aliases;

  std::int64_t patches_per_token() const { return std::int64_t{merge} * merge; }
  std::int64_t query_width() const { return std::int64_t{heads.query_heads} * heads.head_dim; }
  std::int64_t qkv_width() const {
    return query_width() + std::int64_t{2} * heads.kv_heads * heads.head_dim;
  }
};

/// A token that the config gives by its id, or else a text for the tokenizer. It may be neither.
struct ImageMarker {
  std::optional<std::int32_t> token;
  std::string text;
};

/// How a model sees images. See describe_vision().
struct VisionSpec {
  Preprocessing preprocessing;
  /// All that the preprocessing was read from.
  std::string settings;
  TowerSpec tower;

  /// A prompt has one for each image, which then becomes one for each of its tokens.
  std::int32_t placeholder = 0;
  /// What the model is given for those tokens, beside their features.
  std::int32_t stand_in = 0;
  /// Before and after them.
  std::array<ImageMarker, 2> frame;
  /// Whether the chat template writes that frame around the placeholder.
  bool is_framed_by_template = false;

  /// As in MixAxesArgs, if the language model has M-RoPE.
  std::optional<std::array<std::int32_t, 3>> rope_sections;
  /// Whether some of its layers let an image's tokens see each other. See AttentionSpec.
  bool has_whole_images = false;
};

}  // namespace sailfin
