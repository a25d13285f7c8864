#pragma once

// What Gemma 3 and Gemma 4 share.

#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "models/families/llama_like.h"
#include "models/families/settings.h"

namespace sailfin {

/// The norm after a sublayer.
struct SandwichSpec {
  std::string_view name;
  NormSpec norm;
  /// Whether the layer's `layer_scalar` then multiplies the residual.
  bool has_scalar = false;

  void wrap(Builder& builder, const std::string& layer, Sublayer& sublayer) const;
};

inline constexpr std::string_view kAfterAttention = "post_attention_layernorm";
inline constexpr std::string_view kAfterFeedForward = "post_feedforward_layernorm";

template <typename Spec>
struct Sandwiched : Spec {
  SandwichSpec sandwich;

  // NOLINTNEXTLINE(bugprone-derived-method-shadowing-base-method): SublayerSpec knows the type.
  std::unique_ptr<Sublayer> build(Builder& builder, const std::string& layer) const {
    std::unique_ptr<Sublayer> sublayer = Spec::build(builder, layer);
    sandwich.wrap(builder, layer, *sublayer);
    return sublayer;
  }
};

/// With scaled embeddings, the logit cap, GELU, and the names of norms and towers. It completes
/// `defaults` with those that all generations have. RoPE and the windows are left to the family.
LlamaLike read_gemma_parts(const Config& config, FamilyDefaults defaults);

/// That kind of layer's part of `rope_parameters`.
std::optional<Config> rope_section_of(const Config& config, const LayerKind& kind);

}  // namespace sailfin
