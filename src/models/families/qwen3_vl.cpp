// Qwen3-VL, and the tower that Qwen3.5 has from it.

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "models/families/families.h"
#include "models/families/settings.h"
#include "models/families/towers.h"

namespace sailfin {
namespace {

using Kind = ProjectorStep::Kind;

constexpr RopeDefaults kRope = {.base = 5e5, .may_have_axes = true};

/// What differs between the two generations, where the config is silent.
struct VisionDefaults {
  std::int32_t vision_start = 0;
  std::int32_t placeholder = 0;
  std::array<std::int32_t, 3> sections = {};
  /// The layers whose outputs DeepStack takes. Unset if the generation has none.
  std::optional<std::vector<std::int64_t>> stacked_layers;
};

ProjectorSpec merger(const std::string& module, std::int32_t depth, bool norms_joined,
                     const TowerSpec& tower, const ModelSpec& model) {
  ProjectorSpec projector = {
      depth,
      {{Kind::kLayerNorm, module + ".norm"},
       {Kind::kJoin},
       {.kind = Kind::kLinear,
        .module = module + ".linear_fc1",
        .outputs = static_cast<std::int32_t>(tower.hidden * tower.patches_per_token()),
        .gelu = Gelu::kErf},
       {Kind::kLinear, module + ".linear_fc2", model.hidden_size}}};
  if (norms_joined) std::swap(projector.steps[0], projector.steps[1]);
  return projector;
}

void add_deepstack(const VisionFiles& files, std::vector<std::int64_t> layers, TowerSpec& tower) {
  constexpr std::string_view kKey = "deepstack_visual_indexes";
  layers = files.tower.integers(kKey).value_or(layers);
  if (layers.size() >= files.model.layers.size()) {
    files.tower.refuse(kKey, "it must be shorter than the language model's layers");
  }
  for (std::size_t index = 0; index < layers.size(); ++index) {
    if (layers[index] < (index == 0 ? 0 : layers[index - 1] + 1) || layers[index] >= tower.layers) {
      files.tower.refuse(kKey, fmt::format("it must rise, from 0 to at most {}", tower.layers - 1));
    }
    tower.projectors.push_back(merger(fmt::format("model.visual.deepstack_merger_list.{}", index),
                                      static_cast<std::int32_t>(layers[index]) + 1,
                                      /*norms_joined=*/true, tower, files.model));
  }
}

TowerSpec read_tower(const VisionFiles& files) {
  const Config& config = files.tower;
  TowerSpec tower = read_tower_sizes(
      config,
      {.hidden = 1152,
       .intermediate = 4304,
       .layers = 27,
       .heads = {16},
       .epsilon = 1e-6F,
       .patch_side = 16,
       .frames = read_small_count(config, "temporal_patch_size", 2),
       .merge = read_small_count(config, "spatial_merge_size", 2),
       .patch_module = "model.visual.patch_embed.proj",
       .place_kind = PlaceTable::kSquare,
       .place_tensor = "model.visual.pos_embed.weight",
       .layers_module = "model.visual.blocks",
       .names = {"norm1", {"attn.qkv"}, "attn.proj", "norm2", {"mlp.linear_fc1"}, "mlp.linear_fc2"},
       .aliases = {{"model.visual", "visual"}, {"model.visual", "vision_tower"}}});
  if (tower.hidden * tower.patches_per_token() > kMostWidth) {
    config.refuse("spatial_merge_size", "it makes a token too wide");
  }
  const std::int32_t places = config.count("num_position_embeddings", kMostWidth).value_or(2304);
  tower.place_side = static_cast<std::int32_t>(std::sqrt(places));
  const std::int32_t head_dim = tower.heads.head_dim;
  tower.rope.frequencies = read_patch_frequencies(
      config, 1e4, head_dim, std::array{Axis::kRow, Axis::kColumn}, head_dim / 4);
  tower.projectors = {
      merger("model.visual.merger", tower.layers, /*norms_joined=*/false, tower, files.model)};
  return tower;
}

std::array<std::int32_t, 3> read_sections(const Config& config,
                                          std::array<std::int32_t, 3> sections) {
  constexpr std::string_view kKey = "mrope_section";
  const auto rope =
      config.section(config.is_set("rope_scaling") ? "rope_scaling" : "rope_parameters");
  if (!rope) return sections;
  // transformers interleaves whatever this says, and vLLM obeys it.
  if (rope->flag("mrope_interleaved") == false) {
    rope->refuse("mrope_interleaved", "only true is supported");
  }
  const auto given = rope->integers(kKey);
  if (!given) return sections;
  const auto is_valid = [](std::int64_t count) { return count >= 0 && count <= kMostHeadWidth; };
  if (given->size() != sections.size() || !std::ranges::all_of(*given, is_valid)) {
    rope->refuse(kKey, "it must have three counts of angles");
  }
  std::ranges::copy(*given, sections.begin());
  return sections;
}

VisionSpec describe_vision(const VisionFiles& files, const VisionDefaults& defaults) {
  VisionSpec vision = {
      .tower = read_tower(files),
      .placeholder = read_token(files, "image_token_id", defaults.placeholder),
      .frame = {{{read_token(files, "vision_start_token_id", defaults.vision_start)},
                 {read_token(files, "vision_end_token_id", defaults.vision_start + 1)}}},
      .is_framed_by_template = true,
      .rope_sections = read_sections(files.config, defaults.sections)};
  vision.stand_in = vision.placeholder;
  if (defaults.stacked_layers) add_deepstack(files, *defaults.stacked_layers, vision.tower);
  vision.preprocessing = read_preprocessing(files.processor, vision.tower, {});
  vision.preprocessing.rule = read_bounded_area(files.processor, {3136, 1'003'520});
  return vision;
}

ModelSpec beside_tower(ModelSpec model) {
  model.unused_modules = {"model.visual", "visual", "vision_tower"};
  return model;
}

}  // namespace

ModelSpec describe_qwen3_vl(const Config& config) {
  const LlamaLike parts = read_qwen3_parts(
      config, {.max_position_embeddings = 128'000, .kv_heads = 32, .head_dim = 128, .rope = kRope});
  return beside_tower(parts.stack(std::vector<std::int32_t>(parts.model.layers.size())));
}

ModelSpec describe_qwen3_vl_moe(const Config& config) {
  // transformers renormalizes whatever this says, and vLLM obeys it.
  if (config.flag("norm_topk_prob") == false) {
    config.refuse("norm_topk_prob", "only true is supported");
  }
  return beside_tower(describe_qwen3_experts(
      config, {.max_position_embeddings = 128'000, .kv_heads = 16, .rope = kRope},
      {.experts = {60}, .top_k = 4, .renormalizes = true}));
}

VisionSpec describe_qwen3_vl_vision(const VisionFiles& files) {
  return describe_vision(files, {151'652, 151'655, {24, 20, 20}, {{8, 16, 24}}});
}

VisionSpec describe_qwen3_5_vision(const VisionFiles& files) {
  return describe_vision(files, {248'053, 248'056, {11, 11, 10}});
}

}  // namespace sailfin
