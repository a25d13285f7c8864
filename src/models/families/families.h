#pragma once

#include <cstdint>
#include <vector>

#include "checkpoint/config/config.h"
#include "models/families/llama_like.h"
#include "ops/moe.h"

namespace sailfin {

// Each reads config.json as transformers' class for the family does, with the same defaults.
ModelSpec describe_deepseek_v3(const Config& config);
ModelSpec describe_gemma3(const Config& config);
ModelSpec describe_gemma4(const Config& config);
ModelSpec describe_gemma4_unified(const Config& config);
ModelSpec describe_gpt_oss(const Config& config);
ModelSpec describe_idefics3(const Config& config);
ModelSpec describe_kimi_k25(const Config& config);
ModelSpec describe_llama(const Config& config);
ModelSpec describe_minimax_m2(const Config& config);
ModelSpec describe_minimax_m3(const Config& config);
ModelSpec describe_mistral(const Config& config);
ModelSpec describe_mixtral(const Config& config);
ModelSpec describe_qwen2(const Config& config);
ModelSpec describe_qwen3(const Config& config);
ModelSpec describe_qwen3_5(const Config& config);
ModelSpec describe_qwen3_5_moe(const Config& config);
ModelSpec describe_qwen3_moe(const Config& config);
ModelSpec describe_qwen3_next(const Config& config);
ModelSpec describe_qwen3_vl(const Config& config);
ModelSpec describe_qwen3_vl_moe(const Config& config);
ModelSpec describe_smollm3(const Config& config);

// Drafters have the layers of these two families.
inline constexpr FamilyDefaults kLlamaDefaults = {.max_position_embeddings = 2048};
inline constexpr FamilyDefaults kQwen3Defaults = {
    .max_position_embeddings = 32'768, .kv_heads = 32, .head_dim = 128};
LlamaLike read_llama_parts(const Config& config, const FamilyDefaults& defaults);
LlamaLike read_qwen3_parts(const Config& config, const FamilyDefaults& defaults);

/// Qwen3-MoE, with other defaults.
ModelSpec describe_qwen3_experts(const Config& config, const FamilyDefaults& defaults,
                                 const Routing& routing);
/// The rule for sliding windows that the dense Qwen families share.
std::vector<std::int32_t> read_qwen_windows(const Config& config, const ModelSpec& model);
/// The rule by which Qwen3-MoE and Qwen3-Next give each layer one of the two.
std::vector<SublayerSpec> read_qwen_feed_forwards(const Config& config, const ModelSpec& model,
                                                  const SublayerSpec& mlp, const SublayerSpec& moe);

}  // namespace sailfin
