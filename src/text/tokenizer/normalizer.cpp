#include "text/tokenizer/normalizer.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <utility>

#include "text/tokenizer/growth.h"
#include "text/tokenizer/pattern_outline.h"
#include "text/tokenizer/utf8.h"

namespace sailfin::tokenizing {
namespace {

using Codes = std::vector<utf8proc_int32_t>;

bool is_ascii(std::string_view text) {
  return std::ranges::all_of(text, [](unsigned char byte) { return byte <= '\x7F'; });
}

Codes decompose(std::string_view text, bool compatibility) {
  // Unicode's longest decomposition, that of U+FDFA, has 18 characters.
  constexpr std::size_t kMaxParts = 32;
  const auto options =
      static_cast<utf8proc_option_t>(UTF8PROC_DECOMPOSE | (compatibility ? UTF8PROC_COMPAT : 0));
  Codes codes;
  std::array<utf8proc_int32_t, kMaxParts> parts{};
  while (!text.empty()) {
    const auto [code, size] = first_character(text);
    const auto count = utf8proc_decompose_char(static_cast<utf8proc_int32_t>(code), parts.data(),
                                               parts.size(), options, nullptr);
    codes.insert(codes.end(), parts.begin(), parts.begin() + count);
    text.remove_prefix(size);
  }
  return codes;
}

/// utf8proc's own ordering takes quadratic time on a long run of marks.
void order_marks(Codes& codes) {
  const auto class_of = [](auto code) { return utf8proc_get_property(code)->combining_class; };
  const auto is_mark = [&](auto code) { return class_of(code) != 0; };
  for (auto end = codes.begin(); end != codes.end();) {
    const auto begin = std::find_if(end, codes.end(), is_mark);
    end = std::find_if_not(begin, codes.end(), is_mark);
    if (end - begin > 1) std::ranges::stable_sort(begin, end, {}, class_of);
  }
}

void compose(Codes& codes) {
  // utf8proc 2.8 drops this vowel after a Hangul syllable, so it must start a call of its own.
  constexpr utf8proc_int32_t kJungseongOYae = 0x11A7;
  const auto options = static_cast<utf8proc_option_t>(UTF8PROC_COMPOSE | UTF8PROC_STABLE);
  Codes composed;
  for (auto begin = codes.begin(); begin != codes.end();) {
    const auto end = std::find(begin + 1, codes.end(), kJungseongOYae);
    const auto count = utf8proc_normalize_utf32(&*begin, end - begin, options);
    composed.insert(composed.end(), begin, begin + count);
    begin = end;
  }
  codes = std::move(composed);
}

std::string to_form(std::string_view text, UnicodeForm form) {
  if (is_ascii(text)) return std::string(text);
  Codes codes = decompose(text, form == UnicodeForm::kNfkc || form == UnicodeForm::kNfkd);
  order_marks(codes);
  if (form == UnicodeForm::kNfc || form == UnicodeForm::kNfkc) compose(codes);
  std::string result;
  for (const auto code : codes) append_character(result, code);
  return result;
}

/// A separator composes with nothing, and no mark moves past it. Of the letters, only Hangul's jamo
/// and a few beyond the basic plane compose with what stands before them.
SeamFate follow_through_form(const Seam& seam, UnicodeForm form) {
  const bool is_jamo = seam.left >= U'\u1100' && seam.left <= U'\u11FF';
  const bool is_plain = is_letter_or_number(seam.left) && !is_jamo && seam.left <= U'\uFFFF';
  const std::string both = to_utf8(seam.left) + to_utf8(seam.right);
  return is_plain && is_separator(seam.right) && to_form(both, form) == both ? SeamFate::kPassed
                                                                             : SeamFate::kLost;
}

SeamRule replacing_rule(const Pattern& pattern, std::string_view replacement) {
  const Seam ends = {last_character(replacement).code, first_character(replacement).code};
  return [outline = PatternOutline(pattern), ends, deletes = replacement.empty()](Seam& seam) {
    const auto sides = outline.sides_of(seam);
    if (!sides || !sides->left.has_value() || !sides->right.has_value()) return SeamFate::kLost;
    if (deletes && (*sides->left || *sides->right)) return SeamFate::kLost;
    seam = {*sides->left ? ends.left : seam.left, *sides->right ? ends.right : seam.right};
    return SeamFate::kPassed;
  };
}

}  // namespace

Normalizer unicode_normalizer(UnicodeForm form) {
  return {[form](std::string_view text) { return to_form(text, form); },
          [form](const Seam& seam) { return follow_through_form(seam, form); }};
}

Normalizer prepend_normalizer(std::string prefix) {
  return {[prefix = std::move(prefix)](std::string_view text) {
            return text.empty() ? std::string() : prefix + std::string(text);
          },
          pass_seam};
}

Normalizer replace_normalizer(const Pattern& pattern, const std::string& replacement) {
  return {[=](std::string_view text) { return pattern.replace(text, replacement); },
          replacing_rule(pattern, replacement)};
}

std::string normalize(std::string_view text, std::span<const Normalizer> steps) {
  std::string result(text);
  for (const Normalizer& step : steps) {
    result = step(result);
    check_growth(text.size(), result.size());
  }
  return result;
}

Normalizer normalizer_sequence(const std::vector<Normalizer>& steps) {
  return {[steps](std::string_view text) { return normalize(text, steps); },
          [steps](Seam& seam) { return follow_seam<Normalizer>(steps, seam); }};
}

}  // namespace sailfin::tokenizing
