#pragma once

#include <memory>
#include <string_view>

#include "chat/syntax/format.h"

namespace sailfin {

/// What Gemma 4 puts on both sides of a string, within which nothing is escaped.
inline constexpr std::string_view kGemmaQuote = "<|\"|>";
/// No name of such a call has one of these.
inline constexpr std::string_view kAfterLiteralName = " \t\r\n<{([\"";

/// Reads `f{key:value}` or `f(key=value)`, whose values are literals of Gemma 4, Python or JSON.
/// Models mix those, so all are taken everywhere. Once the call has its name nothing is an error,
/// and `close` ends it even where brackets are missing. The name may follow `call:` or `:`.
std::unique_ptr<CallReader> read_literal_call(const Tools& tools, std::string_view close);

}  // namespace sailfin
