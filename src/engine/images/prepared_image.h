#pragma once

#include <memory>
#include <vector>

#include "images/digest.h"
#include "images/pixels.h"
#include "models/vision/vision_spec.h"
#include "sailfin/request.h"

namespace sailfin {

/// An image as one model takes it.
struct PreparedImage {
  std::shared_ptr<const VisionSpec> vision;
  /// Of its file, the model's settings and the salt.
  Digest digest = {};
  std::vector<Pixels> tiles;
  /// What its placeholder becomes. Each tile is a run of placeholders in them.
  std::vector<TokenId> tokens;
};

}  // namespace sailfin
