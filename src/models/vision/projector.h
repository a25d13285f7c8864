#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "models/vision/tower_layer.h"

namespace sailfin {

/// Takes a tower's residual to the language model's width, with a row for each token.
class Projector {
 public:
  Projector(const TowerBuilder& tower, const ProjectorSpec& spec);

  std::int32_t depth() const { return spec_.depth; }
  /// What a patch takes of TowerBuffers::partial and of TowerBuffers::wide, which it writes in
  /// turn.
  const std::array<std::int64_t, 2>& widths() const { return widths_; }

  /// Gives the result.
  Matrix run(const TowerPass& pass) const;

 private:
  /// What one of the spec's steps reads, by its kind.
  struct Tensors {
    LayerNorm layer_norm;
    const Weight* weight = nullptr;
    PoolPatchesArgs pooling;
    RmsNorm pooled_norm;
  };

  static Tensors load_pooling(const TowerBuilder& tower, const std::string& module);

  const TowerSpec& tower_;
  const ProjectorSpec& spec_;
  std::vector<Tensors> tensors_;
  std::array<std::int64_t, 2> widths_ = {};
};

}  // namespace sailfin
