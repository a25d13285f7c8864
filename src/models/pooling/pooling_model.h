#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "models/loader.h"
#include "models/pooling/backbone.h"
#include "models/pooling/score_head.h"

namespace sailfin {

/// The device memory of a PoolingModel, give or take the back end's padding.
struct PoolingFootprint {
  std::size_t weight_bytes = 0;
  std::size_t step_bytes = 0;
};

/// Throws the Error that loading would. It reads no matrix, and uses no device.
PoolingFootprint check_pooling_model(const PoolingSpec& spec, TensorSource& tensors,
                                     const ModelOptions& options);

/// The weights and activation buffers of an embedding model or a reranker, on a device.
class PoolingModel {
 public:
  /// Waits for the stream. `tensors` may go away afterwards. Throws Error.
  PoolingModel(const PoolingSpec& spec, TensorSource& tensors, const ModelOptions& options);

  /// Writes the positions of a text's tokens.
  void number(std::span<const std::int32_t> tokens, std::int32_t* positions) const;
  /// Queues a pass over texts that are within the options' limits. It gives a row of float32 for
  /// each, which lasts until the next pass runs.
  Matrix forward(Stream& stream, const PackedTexts& texts);
  /// Null unless the model scores.
  const ScoreHead* head() const { return head_ ? &*head_ : nullptr; }

 private:
  Ops& ops_;
  Pooling pooling_;
  std::optional<std::int32_t> padding_token_;
  Parameters parameters_;
  std::unique_ptr<Backbone> backbone_;
  std::optional<ScoreHead> head_;
  std::unique_ptr<Workspace> workspace_;
  std::vector<Buffer> memory_;
  /// Those of a PackedPass in its order, and then the output.
  std::vector<Matrix> buffers_;
};

}  // namespace sailfin
