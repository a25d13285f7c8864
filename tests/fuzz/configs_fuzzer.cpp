// Parts: config.json, --hf-overrides, generation_config.json, quantize_config.json,
// --override-generation-config, --online-quant-config, preprocessor_config.json and
// --mm-processor-kwargs.

#include <algorithm>
#include <cmath>
#include <string>

#include "checkpoint/config/generation_config.h"
#include "checkpoint/quant/formats/format.h"
#include "checkpoint/quant/online_config.h"
#include "checkpoint/tensors/dummy_source.h"
#include "fuzz/harness.h"
#include "models/drafters/dflash.h"
#include "models/drafters/eagle3.h"
#include "models/drafters/gemma4_assistant.h"
#include "models/families/families.h"
#include "models/families/minimax_m3_attention.h"
#include "models/layers/latent_attention.h"
#include "models/layers/moe.h"
#include "models/model.h"
#include "models/rope/rope_table.h"
#include "models/vision/vision_spec.h"

namespace sailfin::fuzz {
namespace {

constexpr int kVocabulary = 100;
constexpr const char* kModule = "model.layers.0.mlp.down_proj";

void check_attention(const AttentionSpec& attention) {
  expect(attention.query_heads % attention.kv_heads == 0, "the KV heads divide the query heads");
  const int width = attention.rope.width == 0 ? attention.head_dim : attention.rope.width;
  expect(width > 0 && width % 2 == 0 && width <= attention.head_dim, "RoPE turns pairs of a head");

  constexpr int kWidestTable = 128;
  const std::vector<float> table = rope_table(attention.rope, std::min(width, kWidestTable), 2);
  expect(std::ranges::all_of(table, [](float value) { return std::isfinite(value); }),
         "RoPE's rotations are finite");
}

void check_model(const ModelSpec& model) {
  expect(model.max_length > 0 && !model.layers.empty(), "a model has a context and layers");
  expect(std::ranges::none_of(model.layers, [](const LayerSpec& layer) { return layer.empty(); }),
         "each layer has sublayers");
  if (const auto* latent = model.find<LatentAttentionSpec>()) {
    check_attention({.query_heads = latent->heads,
                     .kv_heads = 1,
                     .head_dim = latent->shape.rope_dim,
                     .rope = latent->rope});
  } else {
    check_attention(*model.find<AttentionSpec>());
  }
  if (const auto* moe = model.find<MoeSpec>()) {
    expect(moe->routing.top_k > 0 && moe->routing.top_k <= moe->routing.experts.value,
           "a token takes some of the experts");
  }
  const auto* first_sparse = model.find<SparseAttentionSpec>();
  expect(first_sparse == nullptr || first_sparse->has_indexer,
         "blocks are selected before they are reused");
}

void check_vision(const Config& config, std::string_view overrides) {
  ModelSpec model = describe_model(config);
  describe_vision(folder(), config, overrides, model);
  if (!model.vision) return;
  const TowerSpec& tower = model.vision->tower;
  const std::size_t head_dim = tower.heads.head_dim;
  expect(head_dim > 0 && tower.heads.query_heads % tower.heads.kv_heads == 0, "a tower has heads");
  for (const std::size_t size : {tower.rope.frequencies.size(), tower.rope.order.size()}) {
    expect(size == 0 || size == head_dim, "a tower's RoPE is as wide as a head");
  }
  expect(tower.place_kind == PlaceTable::kNone || tower.place_side > 0, "a table has entries");
  expect(tower.projectors.size() <= model.layers.size(), "each plane of features has a layer");
  const Preprocessing& preprocessing = model.vision->preprocessing;
  for (const ImageSize size : {ImageSize{1, 1}, {1080, 1920}, {3000, 16}}) {
    const std::int64_t tokens = preprocessing.tokens_of(preprocessing.lay_out(size).tile).area();
    expect(tokens > 0 && tokens <= preprocessing.most_tokens(), "a tile fits the tower");
  }
}

/// As the config of a drafter.
void check_drafter(const Config& config) {
  if (!is_dflash(config) && !is_eagle3(config)) return;
  constexpr int kLayers = 12;
  const ModelSpec target = {
      .vocab_size = kVocabulary, .hidden_size = 64, .layers = std::vector<LayerSpec>(kLayers)};
  const auto describe = is_dflash(config) ? describe_dflash : describe_eagle3;
  const DraftModelSpec drafter = describe(config, *create_dummy_source(nullptr), target);
  expect(!drafter.taps.empty() && std::ranges::min(drafter.taps) >= 0 &&
             std::ranges::max(drafter.taps) < kLayers,
         "a drafter taps layers of its target");
  const DraftBlock block = drafter.block.value_or(DraftBlock{.rows = 2});
  expect(block.first_row < block.rows && block.mask_token < drafter.model.vocab_size,
         "a block has a draft, and its mask is a token");
}

/// As the config of an assistant, for a model of its own shape.
void check_assistant(const Config& config) {
  if (!is_gemma4_assistant(config)) return;
  const DraftModelSpec drafter = describe_gemma4_assistant(config, describe_gemma4(config));
  check_model(drafter.model);
}

void check_format(const Format& format) {
  for (const char* module : {kModule, "lm_head"}) {
    format.ignores(module);
    const std::optional<Scheme> scheme = format.scheme_of(module);
    if (!scheme) continue;
    expect(scheme->group_size % kSmallestGroup == 0, "kernels can take the groups");
    expect(scheme->bytes(64, 64) > 0 && !scheme->description().empty(), "a scheme has a size");
  }
}

void check_generation(const GenerationConfig& defaults) {
  for (const std::int32_t token : defaults.eos_tokens) {
    expect(token >= 0 && token < kVocabulary, "an end of text is in the vocabulary");
  }
  expect(defaults.temperature.value_or(0) >= 0 && defaults.top_k.value_or(0) >= 0 &&
             defaults.top_p.value_or(1) > 0 && defaults.top_p.value_or(1) <= 1,
         "the defaults of sampling are within their ranges");
}

void check_online_config(std::string_view text) {
  if (text.empty()) return;
  for (const OnlineConfig::Rule& rule : parse_online_config(text).rules) rule.matches(kModule);
}

}  // namespace

void run(const Input& input) {
  accepts([&] { check_online_config(input[5]); });
  set_file("config.json", input[0]);
  set_file("generation_config.json", input[2]);
  set_file("quantize_config.json", input[3]);
  set_file("preprocessor_config.json", input[6]);
  const Config config = read_config(folder(), input[1]);
  accepts([&] { check_model(describe_model(config)); });
  accepts([&] { check_drafter(config); });
  accepts([&] { check_vision(config, input[7]); });
  accepts([&] { check_assistant(config); });
  accepts([&] {
    if (const auto format = read_format(folder(), config)) check_format(*format);
  });
  check_generation(
      read_generation_config(folder(), config, kVocabulary, {.overrides = std::string(input[4])}));
}

}  // namespace sailfin::fuzz
