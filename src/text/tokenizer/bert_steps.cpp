#include "text/tokenizer/bert_steps.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <string_view>
#include <utility>
#include <vector>

#include "text/tokenizer/categories.h"
#include "text/tokenizer/utf8.h"

namespace sailfin::tokenizing {
namespace {

constexpr char32_t kLastAscii = 0x7F;

bool is_dropped(char32_t code) {
  if (code == '\t' || code == '\n' || code == '\r') return false;
  return code == U'\uFFFD' || in_categories(code, UTF8PROC_CATEGORY_CC, UTF8PROC_CATEGORY_CO);
}

bool is_ideograph(char32_t code) {
  // As in `tokenizers`, whose fifth extension starts late.
  constexpr auto kBlocks = std::to_array<std::pair<char32_t, char32_t>>({{0x3400, 0x4DBF},
                                                                         {0x4E00, 0x9FFF},
                                                                         {0xF900, 0xFAFF},
                                                                         {0x20000, 0x2A6DF},
                                                                         {0x2A700, 0x2B81F},
                                                                         {0x2B920, 0x2CEAF},
                                                                         {0x2F800, 0x2FA1F}});
  return code >= kBlocks.front().first && std::ranges::any_of(kBlocks, [&](const auto& block) {
           return code >= block.first && code <= block.second;
         });
}

/// ASCII's symbols count too.
bool is_punctuation(char32_t code) {
  return in_categories(code, UTF8PROC_CATEGORY_PC,
                       code <= kLastAscii ? UTF8PROC_CATEGORY_SO : UTF8PROC_CATEGORY_PO);
}

/// `append(result, code)` adds what becomes of each character.
template <typename Append>
Normalizer by_character(const Append& append) {
  return {[append](std::string_view text) {
            std::string result;
            result.reserve(text.size());
            while (!text.empty()) {
              const auto [code, size] = first_character(text);
              append(result, code);
              text.remove_prefix(size);
            }
            return result;
          },
          lose_seam};
}

Normalizer dropping_marks(utf8proc_category_t last_kind) {
  return by_character([last_kind](std::string& result, char32_t code) {
    if (!in_categories(code, UTF8PROC_CATEGORY_MN, last_kind)) append_character(result, code);
  });
}

/// What all the rules together make of printable ASCII, which is most text.
bool rewrite_plain(std::string& text, bool lowercases) {
  if (!std::ranges::all_of(text, [](char byte) { return byte >= ' ' && byte <= '~'; }))
    return false;
  for (char& byte : text) {
    if (lowercases && byte >= 'A' && byte <= 'Z') byte += 'a' - 'A';
  }
  return true;
}

}  // namespace

Normalizer bert_normalizer(const BertRules& rules) {
  std::vector<Normalizer> steps = {by_character([rules](std::string& result, char32_t code) {
    if (rules.cleans && is_dropped(code)) return;
    const bool stands_alone = rules.parts_ideographs && is_ideograph(code);
    if (stands_alone) result += ' ';
    append_character(result, rules.cleans && is_white_space(code) ? ' ' : code);
    if (stands_alone) result += ' ';
  })};
  if (rules.strips_accents) {
    steps.push_back(unicode_normalizer(UnicodeForm::kNfd));
    steps.push_back(dropping_marks(UTF8PROC_CATEGORY_MN));
  }
  if (rules.lowercases) steps.push_back(lowercase_normalizer());
  return {[steps, rules](std::string_view text) {
            std::string plain(text);
            return rewrite_plain(plain, rules.lowercases) ? plain : normalize(text, steps);
          },
          lose_seam};
}

Normalizer lowercase_normalizer() {
  return by_character([](std::string& result, char32_t code) {
    append_character(result, utf8proc_tolower(static_cast<utf8proc_int32_t>(code)));
    // The only letter whose lower case is two characters.
    if (code == U'\u0130') append_character(result, U'\u0307');
  });
}

Normalizer strip_accents_normalizer() { return dropping_marks(UTF8PROC_CATEGORY_ME); }

Normalizer strip_normalizer(bool left, bool right) {
  return {[=](std::string_view text) {
            if (left) text = trim_start(text);
            return std::string(right ? trim_end(text) : text);
          },
          lose_seam};
}

PreTokenizer bert_pre_tokenizer() {
  const auto split = [](const Word& word, std::vector<Word>& words) {
    const std::string_view text = word.text;
    const auto add = [&](std::size_t begin, std::size_t end) {
      if (end > begin)
        words.push_back(
            {std::string(text.substr(begin, end - begin)), word.is_first && begin == 0});
    };
    std::size_t begin = 0;
    for (std::size_t place = 0; place < text.size();) {
      if (text[place] >= 'a' && text[place] <= 'z') {
        ++place;
        continue;
      }
      const auto [code, size] = first_character(text.substr(place));
      if (const bool is_space = is_white_space(code); is_space || is_punctuation(code)) {
        add(begin, place);
        begin = place + size;
        if (!is_space) add(place, begin);
      }
      place += size;
    }
    add(begin, text.size());
  };
  return {split, lose_seam};
}

DecoderRules word_piece_decoder(const std::string& prefix, bool cleans_up) {
  constexpr auto kCleanUps =
      std::to_array<std::pair<std::string_view, std::string_view>>({{" .", "."},
                                                                    {" ?", "?"},
                                                                    {" !", "!"},
                                                                    {" ,", ","},
                                                                    {" ' ", "'"},
                                                                    {" n't", "n't"},
                                                                    {" 'm", "'m"},
                                                                    {" do not", " don't"},
                                                                    {" 's", "'s"},
                                                                    {" 've", "'ve"},
                                                                    {" 're", "'re"}});
  const auto join = [prefix](std::string_view token) {
    return token.starts_with(prefix) ? std::string(token.substr(prefix.size()))
                                     : ' ' + std::string(token);
  };
  std::vector<Normalizer> clean_ups;
  for (const auto& [from, to] : kCleanUps) {
    if (cleans_up) clean_ups.push_back(replace_normalizer(Pattern::literal(from), std::string(to)));
  }
  DecoderRules rules = {.rewrites = clean_ups, .first_rewrites = clean_ups};
  rules.rewrites.insert(rules.rewrites.begin(), {join, lose_seam});
  return rules;
}

}  // namespace sailfin::tokenizing
