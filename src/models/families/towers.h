#pragma once

#include "models/vision/vision_config.h"

namespace sailfin {

// As in families.h, for the towers.
VisionSpec describe_gemma4_vision(const VisionFiles& files);
VisionSpec describe_idefics3_vision(const VisionFiles& files);
VisionSpec describe_minimax_m3_vision(const VisionFiles& files);
VisionSpec describe_qwen3_5_vision(const VisionFiles& files);
VisionSpec describe_qwen3_vl_vision(const VisionFiles& files);

}  // namespace sailfin
