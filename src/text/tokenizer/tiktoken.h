#pragma once

// Kimi's tokenizer. Its file lists only the tokens; the rest is in the model's Python class.

#include <filesystem>

#include "core/json_field.h"
#include "text/tokenizer/bpe.h"

namespace sailfin::tokenizing {

inline constexpr const char* kTiktokenFile = "tiktoken.model";

/// Throws Error for a malformed file.
Bpe read_tiktoken(const std::filesystem::path& file);

/// A tokenizer.json with all but the model, which has `ranked` tokens. `settings` is
/// tokenizer_config.json. Throws Error unless it names Kimi's class.
JsonField steps_around_tiktoken(const JsonField& settings, std::size_t ranked);

}  // namespace sailfin::tokenizing
