#include <fmt/core.h>

#include <algorithm>

#include "models/families/settings.h"
#include "models/families/towers.h"

namespace sailfin {
namespace {

using Kind = ProjectorStep::Kind;

/// The first half of a head turns by the column and the second by the row, each in halves of its
/// own.
PatchRope read_rope(const Config& config, std::int32_t head_dim) {
  const std::int32_t quarter = head_dim / 4;
  PatchRope rope = {read_patch_frequencies(config, 100, head_dim,
                                           std::array{Axis::kColumn, Axis::kRow}, quarter)};
  for (const std::int32_t part : {0, 2, 1, 3}) {
    for (std::int32_t i = 0; i < quarter; ++i) rope.order.push_back(part * quarter + i);
  }
  return rope;
}

TowerSpec read_tower(const VisionFiles& files) {
  const Config& config = files.tower;
  TowerSpec tower = read_tower_sizes(
      config, {.hidden = 768,
               .intermediate = 3072,
               .layers = 16,
               .heads = {12, config.count("num_key_value_heads", kMostHeads).value_or(12),
                         config.count("head_dim", kMostHeadWidth).value_or(64)},
               .epsilon = 1e-6F,
               .has_gemma_layers = true,
               .has_bounds = config.flag("use_clipped_linears").value_or(false),
               .patch_side = 16,
               .merge = read_small_count(config, "pooling_kernel_size", 3),
               .patch_module = "model.vision_tower.patch_embedder.input_proj",
               .has_patch_bias = false,
               .place_kind = PlaceTable::kAxes,
               .place_tensor = "model.vision_tower.patch_embedder.position_embedding_table",
               .place_side = config.count("position_embedding_size", kMostWidth).value_or(10'240),
               .layers_module = "model.vision_tower.encoder.layers",
               .names = {.attention_norm = "input_layernorm",
                         .attention_output = "self_attn.o_proj",
                         .mlp_norm = "pre_feedforward_layernorm",
                         .up = {"mlp.gate_proj", "mlp.up_proj"},
                         .down = "mlp.down_proj"},
               .aliases = {{"model.vision_tower", "vision_tower"},
                           {"model.embed_vision", "embed_vision"}}});
  if (tower.gelu != Gelu::kTanh) {
    config.refuse("hidden_activation", "only gelu_pytorch_tanh is supported");
  }
  if (tower.heads.query_heads % tower.heads.kv_heads != 0) {
    config.refuse("num_key_value_heads", "it must divide num_attention_heads");
  }
  tower.rope = read_rope(config, tower.heads.head_dim);
  const bool standardizes = config.flag("standardize").value_or(false);
  tower.projectors = {{tower.layers,
                       {{Kind::kPool, standardizes ? "model.vision_tower" : ""},
                        {Kind::kLinear, "model.embed_vision.embedding_projection",
                         files.model.hidden_size, /*has_bias=*/false}}}};
  return tower;
}

TokenBudget read_budget(const VisionFiles& files, const TowerSpec& tower) {
  constexpr std::string_view kKey = "max_soft_tokens";
  const std::int32_t tokens = files.processor.count(kKey).value_or(280);
  if (std::ranges::count(std::array{70, 140, 280, 560, 1120}, tokens) == 0) {
    files.processor.refuse(kKey, "it must be 70, 140, 280, 560 or 1120");
  }
  if (tower.place_side < tokens * tower.merge) {
    files.tower.refuse("position_embedding_size",
                       fmt::format("a side may have {} patches", tokens * tower.merge));
  }
  return {tokens};
}

}  // namespace

VisionSpec describe_gemma4_vision(const VisionFiles& files) {
  VisionSpec vision = {.tower = read_tower(files),
                       .placeholder = read_token(files, "image_token_id", 258'880),
                       // Each layer's own input is looked up by it.
                       .stand_in = read_token(files, "pad_token_id", 0),
                       .frame = {{{read_token(files, "boi_token_id", 255'999)},
                                  {read_token(files, "eoi_token_id", 258'882)}}},
                       .has_whole_images = files.config.is_set("use_bidirectional_attention")};
  Preprocessing& preprocessing = vision.preprocessing = read_preprocessing(
      files.processor, vision.tower, {.normalizes = false, .mean = {}, .deviation = {1, 1, 1}});
  preprocessing.rule = read_budget(files, vision.tower);
  // The tower itself takes [0, 1] to [-1, 1].
  for (float& gain : preprocessing.gains) gain *= 2;
  for (float& offset : preprocessing.offsets) offset = 2 * offset - 1;
  return vision;
}

}  // namespace sailfin
