#pragma once

#include <cstdint>
#include <vector>

#include "checkpoint/config/config.h"
#include "models/model_spec.h"

namespace sailfin {

// Each reads config.json as transformers' class for the family does, with the same defaults.
ModelSpec describe_llama(const Config& config);
ModelSpec describe_minimax_m3(const Config& config);
ModelSpec describe_mistral(const Config& config);
ModelSpec describe_mixtral(const Config& config);
ModelSpec describe_qwen2(const Config& config);
ModelSpec describe_qwen3(const Config& config);
ModelSpec describe_qwen3_moe(const Config& config);

/// The rule for sliding windows that the dense Qwen families share.
std::vector<std::int32_t> read_qwen_windows(const Config& config, const ModelSpec& model);

}  // namespace sailfin
