#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>

#include "checkpoint/config/config.h"
#include "models/model_spec.h"
#include "models/vision/vision_spec.h"
#include "ops/device.h"
#include "sailfin/engine.h"

namespace sailfin {

/// The sizes of what a rank keeps for images, in tokens.
struct ImageSettings {
  /// `vision` may be null.
  static ImageSettings settle(std::shared_ptr<const VisionSpec> vision, DeviceKind device,
                              int max_length, int rows);

  /// Null if the model is served without images.
  std::shared_ptr<const VisionSpec> vision;
  // As in TowerOptions.
  int pass_tokens = 0;
  int feature_rows = 0;
};

/// Throws Error for what is wrong whatever the model.
void check_image_options(const EngineOptions& options);

/// From --limit-mm-per-prompt. Throws Error.
std::int64_t most_images_of(const EngineOptions& options);

/// Gives `model` its VisionSpec, if it has one and the options want it. Throws Error.
ModelSpec with_vision(ModelSpec model, const EngineOptions& options,
                      const std::filesystem::path& folder, const Config& config);

}  // namespace sailfin
