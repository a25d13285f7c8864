#pragma once

#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "text/tokenizer/pattern.h"

namespace sailfin::tokenizing {

/// Rewrites valid UTF-8.
using Normalizer = std::function<std::string(std::string_view)>;

enum class UnicodeForm { kNfc, kNfd, kNfkc, kNfkd };

Normalizer unicode_normalizer(UnicodeForm form);
/// Leaves empty text empty.
Normalizer prepend_normalizer(std::string prefix);
Normalizer replace_normalizer(Pattern pattern, std::string replacement);
Normalizer normalizer_sequence(std::vector<Normalizer> steps);

/// Throws RequestError if the steps make the text absurdly long.
std::string normalize(std::string_view text, std::span<const Normalizer> steps);

}  // namespace sailfin::tokenizing
