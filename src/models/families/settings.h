#pragma once

// Settings of config.json that several families have.

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "checkpoint/config/config.h"
#include "models/model_spec.h"
#include "ops/moe.h"

namespace sailfin {

/// Far above any real model, and low enough that no size computed from it overflows.
inline constexpr std::int32_t kMostWidth = 1 << 20;
inline constexpr std::int32_t kMostHeads = 1 << 10;
inline constexpr std::int32_t kMostHeadWidth = 1 << 10;
inline constexpr std::int32_t kMostTokens = 1 << 24;
inline constexpr std::int32_t kMostLayers = 1 << 12;
inline constexpr std::int32_t kMostExperts = 1 << 10;

/// As ModelSpec::saved_type.
std::optional<DType> read_saved_type(const Config& config);

/// An integer from 0 to `most`.
std::int32_t read_up_to(const Config& config, std::string_view key, std::int32_t most,
                        std::int32_t fallback);

/// Reads the number of experts, and how many of them a token takes, in place of those of
/// `defaults`.
Routing read_routing(const Config& config, Routing defaults,
                     std::string_view top_k_key = "num_experts_per_tok");

/// The intermediate size of one expert, which families keep under different keys.
std::int32_t read_expert_width(const Config& config, std::string_view key);

/// The same for an MLP that is no routed expert.
std::int32_t read_mlp_width(const Config& config, std::string_view key, std::int32_t fallback);

struct LayerKind {
  std::string_view name;
  /// Another that transformers still reads.
  std::string_view former_name;
};

inline constexpr LayerKind kFullAttention = {"full_attention", "attention"};
inline constexpr LayerKind kSlidingAttention = {"sliding_attention"};

// Each reads a list with an entry for each layer, or more if the model may drop layers.
/// The entries are integers, and all but zero are true.
std::vector<bool> read_layer_switches(const Config& config, std::string_view key,
                                      const ModelSpec& model);
/// The entries are one of two kinds.
std::vector<bool> read_layer_kinds(const Config& config, std::string_view key,
                                   const LayerKind& if_false, const LayerKind& if_true,
                                   const ModelSpec& model);

/// `sliding_window`: `fallback` if the key is absent, and zero if it is null.
std::int32_t read_window(const Config& config, std::int32_t fallback = 4096);

/// One for each layer: `window` for those that `layer_types` calls sliding, or, without that list,
/// for those from `first_layer` on. A window of zero is none.
std::vector<std::int32_t> read_windows(const Config& config, std::int32_t window,
                                       std::int64_t first_layer, const ModelSpec& model);

/// The same, where without that list all slide but the last of every `period`.
std::vector<std::int32_t> read_periodic_windows(const Config& config, std::int32_t window,
                                                std::int32_t period, const ModelSpec& model);

}  // namespace sailfin
