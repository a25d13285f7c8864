#include <fmt/core.h>

#include <algorithm>
#include <numeric>

#include "models/families/settings.h"
#include "models/families/towers.h"

namespace sailfin {
namespace {

using Kind = ProjectorStep::Kind;

/// Three axes share a head's first values equally, and the rest do not turn.
PatchRope read_rope(const Config& config, std::int32_t head_dim) {
  const std::int32_t angles = head_dim / 6;
  PatchRope rope = {read_patch_frequencies(
      config, 1e4, head_dim, std::array{Axis::kTime, Axis::kRow, Axis::kColumn}, angles)};
  rope.order.resize(head_dim);
  std::iota(rope.order.begin(), rope.order.end(), 0);
  // Half of that rest fills up the first half of the head.
  const std::ptrdiff_t half_turned = std::ptrdiff_t{3} * angles;
  const auto second = rope.order.begin() + half_turned;
  std::rotate(second, second + half_turned, second + head_dim / 2);
  return rope;
}

ProjectorSpec read_projector(const VisionFiles& files, std::int32_t depth) {
  files.config.expect_text("projector_hidden_act", "gelu");
  const std::int32_t inner = files.config.count("projector_hidden_size", kMostWidth).value_or(6144);
  const std::int32_t width = files.model.hidden_size;
  return {depth,
          {{Kind::kLinear, "multi_modal_projector.linear_1", inner, true, Gelu::kErf},
           {Kind::kLinear, "multi_modal_projector.linear_2", width},
           {Kind::kJoin},
           {Kind::kLinear, "patch_merge_mlp.linear_1", inner, true, Gelu::kErf},
           {Kind::kLinear, "patch_merge_mlp.linear_2", width}}};
}

}  // namespace

VisionSpec describe_minimax_m3_vision(const VisionFiles& files) {
  const std::string body = "vision_tower.vision_model.";
  TowerSpec tower = read_tower_sizes(
      files.tower,
      {.hidden = 1280,
       .intermediate = 5120,
       .layers = 32,
       .heads = {16},
       .epsilon = 1e-5F,
       .gelu = Gelu::kErf,
       .patch_side = 14,
       .frames = read_small_count(files.tower, "temporal_patch_size", 2),
       .merge = read_small_count(files.tower, "spatial_merge_size", 2),
       .patch_module = body + "embeddings.patch_embedding",
       .has_patch_bias = false,
       .first_norm = body + "pre_layrnorm",
       .layers_module = body + "encoder.layers",
       // transformers' own names.
       .aliases = {{body + "embeddings.patch_embedding", "model.vision_tower.embeddings.proj"},
                   {body + "pre_layrnorm", "model.vision_tower.pre_layrnorm"},
                   {body + "encoder.layers", "model.vision_tower.layers"},
                   {"multi_modal_projector", "model.multi_modal_projector"},
                   {"patch_merge_mlp.linear_1", "model.multi_modal_projector.merge_linear_1"},
                   {"patch_merge_mlp.linear_2", "model.multi_modal_projector.merge_linear_2"}}});
  // When it saves, it gives the tower's MLPs the name of the language model's.
  for (std::int32_t index = 0; index < tower.layers; ++index) {
    const std::string layer = fmt::format("{}.{}.", tower.layers_module, index);
    tower.aliases.emplace_back(layer + "mlp", layer + "block_sparse_moe");
  }
  tower.rope = read_rope(files.tower, tower.heads.head_dim);
  tower.projectors = {read_projector(files, tower.layers)};
  Preprocessing preprocessing = read_preprocessing(files.processor, tower, {});
  preprocessing.rule = read_bounded_area(files.processor, {3136, 451'584});
  const std::int32_t placeholder =
      read_token(files, files.config.spelling("image_token_index", "image_token_id"), 200'025);
  return {.preprocessing = preprocessing,
          .tower = std::move(tower),
          .placeholder = placeholder,
          .stand_in = placeholder,
          .frame = {{{.text = "]<]start of image[>["}, {.text = "]<]end of image[>["}}}};
}

}  // namespace sailfin
