// SmolVLM and Idefics3: a Llama, and a SigLIP tower that takes an image in tiles.

#include <fmt/core.h>

#include "models/families/families.h"
#include "models/families/towers.h"

namespace sailfin {
namespace {

using Kind = ProjectorStep::Kind;

/// transformers scales no image beyond it.
constexpr std::int32_t kLongestEdge = 4096;

std::int32_t read_longest_edge(const Config& processor, std::string_view key,
                               std::int32_t fallback) {
  const std::optional<Config> size = processor.section(key);
  return size ? size->required_count("longest_edge", kLongestEdge) : fallback;
}

}  // namespace

ModelSpec describe_idefics3(const Config& config) {
  FamilyDefaults defaults = kLlamaDefaults;
  defaults.query_heads = 32;
  const LlamaLike parts = read_llama_parts(config, defaults);
  ModelSpec model = parts.stack(std::vector<std::int32_t>(parts.model.layers.size()));
  model.body = "model.text_model.";
  model.unused_modules = {"model.vision_model", "model.connector"};
  return model;
}

VisionSpec describe_idefics3_vision(const VisionFiles& files) {
  TowerSpec tower = read_tower_sizes(
      files.tower, {.hidden = 1152,
                    .intermediate = 3072,
                    .layers = 12,
                    .heads = {16},
                    .epsilon = 1e-6F,
                    .patch_side = 32,
                    .frames = 1,
                    .merge = read_small_count(files.config, "scale_factor", 2),
                    .patch_module = "model.vision_model.embeddings.patch_embedding",
                    .place_kind = PlaceTable::kSquare,
                    .place_tensor = "model.vision_model.embeddings.position_embedding.weight",
                    .layers_module = "model.vision_model.encoder.layers"});
  tower.projectors = {{tower.layers,
                       {{Kind::kLayerNorm, "model.vision_model.post_layernorm"},
                        {Kind::kJoin},
                        {Kind::kLinear, "model.connector.modality_projection.proj",
                         files.model.hidden_size, /*has_bias=*/false}}}};
  const std::int32_t side = files.tower.count("image_size", kLongestEdge).value_or(224);
  tower.place_side = side / tower.patch_side;
  if (side % tower.patch_side != 0 || tower.place_side % tower.merge != 0) {
    files.tower.refuse("image_size", "it must be a multiple of patch_size times scale_factor");
  }

  const Config& processor = files.processor;
  const Tiling rule = {.longest_side = read_longest_edge(processor, "size", 4 * 364),
                       .tile_side = read_longest_edge(processor, "max_image_size", 364),
                       .splits = processor.flag("do_image_splitting").value_or(true)};
  if (rule.tile_side != side) {
    processor.refuse("max_image_size", fmt::format("config.json calls for tiles of {}", side));
  }
  Preprocessing preprocessing = read_preprocessing(
      processor, tower,
      {.filter = Filter::kLanczos, .mean = {0.5F, 0.5F, 0.5F}, .deviation = {0.5F, 0.5F, 0.5F}});
  preprocessing.rule = rule;
  const std::int32_t placeholder = read_token(files, "image_token_id", 128'257);
  const ImageMarker around = {.text = "<fake_token_around_image>"};
  return {.preprocessing = preprocessing,
          .tower = std::move(tower),
          .placeholder = placeholder,
          .stand_in = placeholder,
          .frame = {around, around}};
}

}  // namespace sailfin
