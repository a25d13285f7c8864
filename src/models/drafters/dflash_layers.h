#pragma once

#include <optional>
#include <string_view>

#include "models/drafters/tap_projection.h"
#include "models/layers/attention.h"

namespace sailfin {

/// DFlash's attention. The keys and values of the positions that the target has run come from its
/// taps: each layer projects hidden_norm(features), and no layer runs on them.
struct BlockAttentionSpec : AttentionSpec {
  /// The first layer has it.
  std::optional<TapProjectionSpec> projection;
  /// As in AttentionShape.
  bool sees_whole_span = false;

  // NOLINTNEXTLINE(bugprone-derived-method-shadowing-base-method): SublayerSpec knows the type.
  std::unique_ptr<Sublayer> build(Builder& builder, const std::string& layer) const;
};

/// As in ConvolveBlocksArgs.
struct ConvolutionSpec {
  std::int32_t taps = 0;
  std::int32_t group_size = 0;
};

/// A sublayer of DFlash2, whose input and output each pass a filter that follows from the input.
struct ConvolvedSpec {
  SublayerSpec inner;
  /// Within the layer.
  std::string_view module;
  ConvolutionSpec convolution;

  std::optional<std::string> obstacle(const Partition& partition) const {
    return inner.obstacle(partition);
  }
  std::unique_ptr<Sublayer> build(Builder& builder, const std::string& layer) const;
};

}  // namespace sailfin
