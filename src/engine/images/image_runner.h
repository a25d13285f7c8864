#pragma once

#include <cstddef>
#include <optional>
#include <vector>

#include "engine/config/settings.h"
#include "engine/images/image_order.h"
#include "engine/worker/section_writer.h"
#include "models/vision/tower.h"

namespace sailfin {

/// What one rank does for a step's images. Only the first TP rank has the tower and the features:
/// they are its term of the embeddings, which the ranks sum anyway.
class ImageRunner {
 public:
  /// The settings must have images, and outlive it. Throws Error.
  ImageRunner(const ModelSpec& model, TensorSource& tensors, const Settings& settings,
              const ModelOptions& options);

  // As in Runner.
  static std::size_t weight_bytes(const TensorSource& tensors, const Settings& settings,
                                  const ModelOptions& options);
  static std::size_t step_memory(const ModelSpec& model, const Settings& settings,
                                 const ModelOptions& options);

  /// Queues the tower's work, and gives what the forward pass needs. `index` is the step's place
  /// among those in flight.
  ImageRows launch(const ImageOrder& order, std::size_t index);

 private:
  /// Its tiles are written to `tiles`.
  TowerInput write_pass(const ImageOrder& order, SectionWriter& writer,
                        std::vector<TowerInput::Tile>& tiles) const;

  const VisionSpec& vision_;
  Stream& stream_;
  std::optional<Tower> tower_;
  Buffer features_memory_;
  std::vector<Matrix> features_;
  std::size_t input_bytes_;
  std::vector<Buffer> host_inputs_;
  Buffer device_inputs_;
};

}  // namespace sailfin
