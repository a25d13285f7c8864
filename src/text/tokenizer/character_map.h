#pragma once

#include <string_view>

#include "text/tokenizer/normalizer.h"

namespace sailfin::tokenizing {

/// SentencePiece's `precompiled_charsmap`, as `tokenizers` applies it. Throws Error if it is
/// malformed.
Normalizer character_map_normalizer(std::string_view base64);

}  // namespace sailfin::tokenizing
