#include "models/families/minimax_m3_config.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <bit>
#include <string>
#include <string_view>
#include <vector>

#include "core/log.h"
#include "models/families/settings.h"

namespace sailfin {
namespace {

constexpr std::int32_t kMostBlocks = 1 << 10;
constexpr std::int32_t kMostBlockSize = 1 << 16;

constexpr LayerKind kIndexedAttention = {"indexed_attention", "minimax_m3_sparse"};

constexpr std::string_view kPattern = "index_topk_pattern";
constexpr std::string_view kPeriod = "index_topk_freq";
constexpr std::string_view kOffset = "index_skip_topk_offset";
/// With either, the user may have taken a layer's indexer away.
constexpr std::array kSwitches = {"sparse_attention_freq", "layer_types"};

SparseShape read_shape(const Config& config) {
  const auto size_key = config.spelling("sparse_block_size", "index_block_size");
  SparseShape shape = {
      .blocks =
          config.count(config.spelling("sparse_topk_blocks", "index_topk_blocks"), kMostBlocks)
              .value_or(16),
      .block_size = config.count(size_key, kMostBlockSize).value_or(128)};
  if (!std::has_single_bit(static_cast<unsigned>(shape.block_size))) {
    config.refuse(size_key, "it must be a power of two");
  }
  shape.local_blocks = read_up_to(
      config, config.spelling("sparse_local_block", "index_local_blocks"), shape.blocks, 1);
  shape.first_blocks =
      read_up_to(config, "sparse_init_block", shape.blocks - shape.local_blocks, 0);
  return shape;
}

void check_indexer(const Config& config, const LlamaLike& parts,
                   const std::vector<bool>& is_sparse) {
  const AttentionSpec& attention = parts.attention;
  const auto heads_key = config.spelling("sparse_num_index_heads", "index_n_heads");
  if (config.count(heads_key).value_or(4) != attention.kv_heads) {
    config.refuse(heads_key, fmt::format("only one for each of the {} KV heads is supported",
                                         attention.kv_heads));
  }
  const auto width_key = config.spelling("sparse_index_dim", "index_head_dim");
  if (config.count(width_key).value_or(128) != attention.head_dim) {
    config.refuse(width_key, fmt::format("only head_dim, {}, is supported", attention.head_dim));
  }
  config.expect_text("sparse_score_type", "max");
  constexpr std::string_view kNoValues = "sparse_disable_index_value";
  if (!config.has(kNoValues)) return;
  const std::vector<bool> lacks_values = read_layer_switches(config, kNoValues, parts.model);
  for (std::size_t layer = 0; layer < is_sparse.size(); ++layer) {
    if (!is_sparse[layer] || lacks_values[layer]) continue;
    config.refuse(kNoValues,
                  fmt::format("layer {} is sparse, and index values are not supported", layer));
  }
}

std::string read_pattern(const Config& config, std::size_t layers, bool may_drop_layers) {
  std::string pattern = fmt::format("{}", fmt::join(config.all_texts(kPattern), ""));
  if (pattern.find_first_not_of("FS") != std::string::npos || !pattern.starts_with('F') ||
      (may_drop_layers ? pattern.size() < layers : pattern.size() != layers)) {
    config.refuse(kPattern, fmt::format("it must have an F (selects) or an S (shares) for each of "
                                        "{} sparse layers, and start with F",
                                        layers));
  }
  return pattern;
}

/// For each sparse layer: F if it selects its blocks, and S if it shares those of the one before.
std::string read_sharing(const Config& config, std::size_t layers, bool may_drop_layers) {
  std::string pattern(layers, 'F');
  if (!config.flag("use_index_cache").value_or(false)) {
    for (const std::string_view key : {kPattern, kPeriod, kOffset}) {
      if (config.is_overridden(key)) log_warning("{} changes nothing without use_index_cache", key);
    }
    return pattern;
  }
  if (config.has(kPattern)) return read_pattern(config, layers, may_drop_layers);
  const std::size_t period = config.count(kPeriod).value_or(1);
  const std::size_t offset = read_up_to(config, kOffset, INT32_MAX, 0);
  for (std::size_t layer = offset; layer < layers; ++layer) {
    if ((layer - offset) % period != 0) pattern[layer] = 'S';
  }
  return pattern;
}

}  // namespace

Sparsity read_sparsity(const Config& config, const LlamaLike& parts) {
  const ModelSpec& model = parts.model;
  Sparsity sparsity = {.keys = std::vector(model.layers.size(), KeyChoice::kAll)};
  sparsity.may_drop_indexers =
      config.flag("use_index_cache") == true || config.flag("use_sparse_attention") == false ||
      std::ranges::any_of(kSwitches, [&](const char* key) { return config.is_overridden(key); });
  const auto key = config.spelling("layer_types", "sparse_attention_freq");
  if (config.flag("use_sparse_attention") == false || !config.has(key)) return sparsity;
  const std::vector<bool> is_sparse =
      key == "layer_types" ? read_layer_kinds(config, key, kFullAttention, kIndexedAttention, model)
                           : read_layer_switches(config, key, model);
  const std::size_t sparse_layers = std::count(is_sparse.begin(), is_sparse.end(), true);
  if (sparse_layers == 0) return sparsity;

  const std::string sharing = read_sharing(config, sparse_layers, model.may_drop_layers);
  auto letter = sharing.begin();
  for (std::size_t layer = 0; layer < model.layers.size(); ++layer) {
    if (!is_sparse[layer]) continue;
    sparsity.keys[layer] = *letter++ == 'S' ? KeyChoice::kReused : KeyChoice::kSelected;
  }
  sparsity.shape = read_shape(config);
  check_indexer(config, parts, is_sparse);
  return sparsity;
}

}  // namespace sailfin
