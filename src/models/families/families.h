#pragma once

#include "checkpoint/config/config.h"
#include "checkpoint/config/model_config.h"

namespace sailfin {

// Each reads config.json as transformers' class for the family does, with the same defaults.
ModelConfig describe_llama(const Config& config);
ModelConfig describe_minimax_m3(const Config& config);
ModelConfig describe_mistral(const Config& config);
ModelConfig describe_mixtral(const Config& config);
ModelConfig describe_qwen2(const Config& config);
ModelConfig describe_qwen3(const Config& config);
ModelConfig describe_qwen3_moe(const Config& config);

/// The rule for sliding windows that the dense Qwen families share.
void set_qwen_windows(const Config& config, ModelConfig& model);

}  // namespace sailfin
