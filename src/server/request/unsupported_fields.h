#pragma once

#include <cstdint>

#include "server/request/fields.h"

namespace sailfin {

/// The objects that differ in which fields they honour.
enum class BodyKind : std::uint8_t { kChat, kCompletion, kGenerate, kResponse, kTokens, kNested };

/// Throws RequestError for a field that vLLM, SGLang or OpenAI act on, that Sailfin has no feature
/// for, and that would change the reply. Ignoring it would give a wrong answer with status 200.
void refuse_unsupported_fields(const JsonField& fields, BodyKind kind);

/// Whether this is such a field, with a value that asks for nothing.
bool is_neutral(std::string_view name, const Json& value);

}  // namespace sailfin
