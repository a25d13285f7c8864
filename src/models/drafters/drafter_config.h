#pragma once

// What the configs of drafters that tap their target have in common.

#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "checkpoint/config/config.h"
#include "checkpoint/tensors/tensor_source.h"
#include "models/families/llama_like.h"

namespace sailfin {

/// The first of `architectures` that has `word` in it.
std::optional<std::string> architecture_with(const Config& config, std::string_view word);

/// The settings of a drafter's layers, which speculators keeps in a section of their own.
Config layer_config(const Config& config);
/// They are Llama's or Qwen3's.
LlamaLike read_drafter_layers(const Config& layers, bool may_see_ahead);
std::vector<std::int32_t> read_drafter_windows(const Config& layers, const ModelSpec& model);

/// As DraftModelSpec::taps, from the list at `key` or else from `fallback`. speculators names a
/// layer's input, and the others a layer's output. Throws Error if the target lacks one.
std::vector<std::int32_t> read_taps(const Config& holder, std::string_view key,
                                    std::vector<std::int64_t> fallback, bool names_outputs,
                                    const ModelSpec& target);
/// Throws Error unless the drafter reads states as wide as the target's.
void check_tap_width(const Config& config, const ModelSpec& drafter, const ModelSpec& target);

/// Sets what the modules are called, and has the drafter borrow the embeddings and the head unless
/// the files hold its own.
void read_drafter_vocabulary(const Config& config, const TensorSource& tensors,
                             const ModelSpec& target, ModelSpec& drafter);

}  // namespace sailfin
