#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>

#include "core/range.h"
#include "models/model.h"
#include "models/vision/vision_spec.h"

namespace sailfin {

/// The tiles of one pass through a tower. The spans are on the host, and point to the device.
struct TowerInput {
  struct Tile {
    ImageSize size;
    /// As Pixels::values. Only a pass from the first layer reads them.
    const std::uint8_t* pixels = nullptr;
  };

  std::span<const Tile> tiles;
  /// As in PackedSequences, for their patches.
  const std::int32_t* starts = nullptr;
  /// A pass may stop before any layer. The next must then go on from there, or start anew.
  Range layers;
  /// One for each of TowerSpec::projectors, and for each token of the tiles, its row in them.
  std::span<const Matrix> features;
  const std::int32_t* feature_rows = nullptr;
};

/// A model's vision tower on one device, undivided. As with a Model, running it only queues ops.
class Tower {
 public:
  /// A pass has at most `most_tokens`. Of the options, the limits and the partition do not count.
  /// `vision` must outlive it. Throws Error.
  Tower(const VisionSpec& vision, TensorSource& tensors, const ModelOptions& options,
        std::int32_t most_tokens);
  ~Tower();
  Tower(const Tower&) = delete;
  Tower& operator=(const Tower&) = delete;

  // As count_weights(), step_bytes() and check_tensors().
  static std::size_t weight_bytes(const VisionSpec& vision, const TensorSource& tensors,
                                  const ModelOptions& options);
  static std::size_t step_bytes(const VisionSpec& vision, const ModelOptions& options,
                                std::int32_t most_tokens);
  static void check_tensors(const VisionSpec& vision, TensorSource& tensors, ModelOptions options);

  void run(Stream& stream, const TowerInput& input);

 private:
  struct Parts;
  std::unique_ptr<Parts> parts_;
};

/// Runs `work`, and adds to an Error of it how to serve the model without its tower.
void with_advice_on_tower(const std::function<void()>& work);

}  // namespace sailfin
