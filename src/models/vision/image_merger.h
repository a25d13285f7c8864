#pragma once

#include <cstdint>

#include "models/builder.h"
#include "models/micro_batch.h"

namespace sailfin {

/// What a Decoder does with ForwardArgs::images. In a step without any it queues nothing.
class ImageMerger {
 public:
  /// The model must have a VisionSpec.
  explicit ImageMerger(Builder& builder);

  /// Comes before the embedding, after which kernels read rotations without waiting.
  void place_rotations(const MicroBatch& batch) const;
  /// For this rank's term of the embeddings.
  void replace_embeddings(const MicroBatch& batch, const Matrix& embeddings) const;
  /// Between the last sublayer of the layer before `layer` and its sum over the ranks.
  void add_features(const MicroBatch& batch, std::int32_t layer) const;

 private:
  /// Without a table if the model has no M-RoPE. It lacks what a step brings.
  MixAxesArgs axes_;
};

}  // namespace sailfin
