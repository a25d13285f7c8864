#pragma once

#include <string>
#include <string_view>

namespace sailfin::tokenizing {

/// The engines of `tokenizers`: Oniguruma before its version 1, and fancy-regex since.
enum class RegexDialect { kOniguruma, kFancyRegex };

/// Rewrites a regex of tokenizer.json for PCRE2. Throws Error for a construct that PCRE2 would read
/// differently.
std::string to_pcre2(std::string_view expression, RegexDialect dialect = RegexDialect::kOniguruma);

}  // namespace sailfin::tokenizing
