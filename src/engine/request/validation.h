#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "checkpoint/config/generation_config.h"
#include "engine/request/accepted_request.h"
#include "sailfin/engine.h"

namespace sailfin {

/// A seed of this value counts as none.
inline constexpr std::int64_t kUnsetSeed = -1;

/// Throws RequestError for a model that embeds or reranks.
void check_generates(const EngineInfo& engine);

/// Throws RequestError, naming the field. `index` and `on_output` are left to the caller.
AcceptedRequest accept_request(Request request, const GenerationConfig& defaults,
                               const EngineInfo& engine);

/// Throws RequestError for a prompt of so many `tokens`, where it may have `most`.
[[noreturn]] void reject_long_prompt(const std::string& field, std::string_view tokens,
                                     std::int64_t most, std::int64_t context);

/// Throws RequestError for an id outside the vocabulary.
void check_tokens(const std::string& field, std::span<const TokenId> tokens, int vocab_size);

}  // namespace sailfin
