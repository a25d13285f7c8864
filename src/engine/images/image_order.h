#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "images/pixels.h"
#include "models/vision/vision_spec.h"
#include "ops/slots.h"
#include "ops/step.h"
#include "scheduler/tower_scheduler.h"

namespace sailfin {

struct StepOrder;

/// The part of a StepOrder that is about images.
struct ImageOrder {
  // As in TowerInput.
  std::vector<ImageSize> tiles;
  /// For each of the tiles, if the pass starts at the first layer.
  std::vector<std::shared_ptr<const Pixels>> pixels;
  Range layers;
  std::vector<std::int32_t> written_rows;

  // As in ImageRows.
  std::vector<std::int32_t> rows;
  std::vector<std::int32_t> feature_rows;
  std::vector<AxisPositions> axes;
  std::vector<SequenceSpan> whole_spans;
};

/// For the chunk whose rows were added last.
void add_images(const Chunk& chunk, const VisionSpec& vision, StepOrder& order);
void add_tower_work(const TowerWork& work, ImageOrder& order);

}  // namespace sailfin
