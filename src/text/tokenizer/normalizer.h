#pragma once

#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "text/tokenizer/pattern.h"
#include "text/tokenizer/seam.h"

namespace sailfin::tokenizing {

/// Rewrites valid UTF-8.
struct Normalizer {
  std::function<std::string(std::string_view)> rewrite;
  SeamRule seam_rule;

  std::string operator()(std::string_view text) const { return rewrite(text); }
};

enum class UnicodeForm { kNfc, kNfd, kNfkc, kNfkd };

Normalizer unicode_normalizer(UnicodeForm form);
/// Leaves empty text empty.
Normalizer prepend_normalizer(std::string prefix);
Normalizer replace_normalizer(const Pattern& pattern, const std::string& replacement);
Normalizer normalizer_sequence(const std::vector<Normalizer>& steps);

/// Throws RequestError if the steps make the text absurdly long.
std::string normalize(std::string_view text, std::span<const Normalizer> steps);

}  // namespace sailfin::tokenizing
