#pragma once

// What the families' configs of towers and of image processors have in common.

#include <array>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <span>
#include <string_view>

#include "checkpoint/config/config.h"
#include "models/model_spec.h"
#include "models/vision/vision_spec.h"

namespace sailfin {

/// What a family reads a VisionSpec from.
struct VisionFiles {
  const Config& config;
  /// Its `vision_config`.
  const Config& tower;
  const Config& processor;
  const ModelSpec& model;
};

/// The settings of the folder's image processor, if it has any. `overrides` is empty or a JSON
/// object, whose keys replace the file's. Throws Error.
std::optional<Config> read_processor_config(const std::filesystem::path& folder,
                                            std::string_view overrides);

/// Reads the sizes, the norms' epsilon and the activation, in place of those of `defaults`.
TowerSpec read_tower_sizes(const Config& tower, TowerSpec defaults);
/// A side of a patch, or a number of patches or frames.
std::int32_t read_small_count(const Config& config, std::string_view key, std::int32_t fallback);
std::int32_t read_token(const VisionFiles& files, std::string_view key, std::int32_t fallback);

enum class Axis : std::uint8_t { kTime, kRow, kColumn };

/// Each of the axes has `angles` of a head's angles in turn. Any others do not turn.
std::vector<float> read_patch_frequencies(const Config& tower, double default_base,
                                          std::int32_t head_dim, std::span<const Axis> axes,
                                          std::int32_t angles);

/// What a family's processor assumes where its file is silent.
struct ProcessorDefaults {
  Filter filter = Filter::kBicubic;
  bool normalizes = true;
  std::array<float, kChannels> mean = {0.48145466F, 0.4578275F, 0.40821073F};
  std::array<float, kChannels> deviation = {0.26862954F, 0.26130258F, 0.27577711F};
};

/// All but the rule. Throws Error if the processor's patches are not the tower's.
Preprocessing read_preprocessing(const Config& processor, const TowerSpec& tower,
                                 const ProcessorDefaults& defaults);
/// The rule of Qwen2-VL's processor.
BoundedArea read_bounded_area(const Config& processor, const BoundedArea& defaults);

}  // namespace sailfin
