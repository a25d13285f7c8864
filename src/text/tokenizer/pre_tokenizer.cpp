#include "text/tokenizer/pre_tokenizer.h"

#include <iterator>
#include <utility>

#include "text/tokenizer/byte_spelling.h"
#include "text/tokenizer/growth.h"
#include "text/tokenizer/normalizer.h"
#include "text/tokenizer/pattern_outline.h"
#include "text/tokenizer/regex_dialect.h"
#include "text/tokenizer/utf8.h"

namespace sailfin::tokenizing {
namespace {

// GPT-2's rule for words, which the format implies and does not spell out.
constexpr std::string_view kByteLevelWords =
    R"('(?:s|t|re|ve|m|ll|d)| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";

bool joins_neighbours(SplitBehavior behavior, bool left_is_match, bool right_is_match) {
  switch (behavior) {
    case SplitBehavior::kMergedWithPrevious:
      return !left_is_match && right_is_match;
    case SplitBehavior::kMergedWithNext:
      return left_is_match && !right_is_match;
    case SplitBehavior::kContiguous:
      return left_is_match == right_is_match;
    default:
      return false;
  }
}

bool prepends(PrependScheme scheme, const Word& word) {
  return scheme == PrependScheme::kAlways || (scheme == PrependScheme::kFirst && word.is_first);
}

SeamRule splitting_rule(const Pattern& pattern, SplitBehavior behavior, bool invert) {
  return [outline = PatternOutline(pattern), behavior, invert](const Seam& seam) {
    const auto sides = outline.sides_of(seam);
    if (!sides) return SeamFate::kLost;
    if (sides->left == false && sides->right == false) {
      return invert && behavior == SplitBehavior::kRemoved ? SeamFate::kParted : SeamFate::kPassed;
    }
    for (const bool left : {false, true}) {
      for (const bool right : {false, true}) {
        if (sides->left == !left || sides->right == !right) continue;
        const bool is_one_gap = !left && !right;
        if (is_one_gap || joins_neighbours(behavior, left != invert, right != invert)) {
          return SeamFate::kLost;
        }
      }
    }
    return SeamFate::kParted;
  };
}

}  // namespace

PreTokenizer leading_space_pre_tokenizer() {
  return {
      [](const Word& word, std::vector<Word>& words) {
        words.push_back({word.text.starts_with(' ') ? word.text : ' ' + word.text, word.is_first});
      },
      pass_seam};
}

PreTokenizer byte_spelling_pre_tokenizer() {
  return {[](const Word& word, std::vector<Word>& words) {
            words.push_back({to_byte_level(word.text), word.is_first});
          },
          [](Seam& seam) {
            seam = {last_character(to_byte_level(to_utf8(seam.left))).code,
                    first_character(to_byte_level(to_utf8(seam.right))).code};
            return SeamFate::kPassed;
          }};
}

PreTokenizer split_pre_tokenizer(const Pattern& pattern, SplitBehavior behavior, bool invert) {
  const auto split = [=](const Word& word, std::vector<Word>& words) {
    bool word_is_open = false;
    bool previous_is_match = false;
    for (const Pattern::Segment& segment : pattern.segments(word.text)) {
      const bool is_match = segment.is_match != invert;
      word_is_open = word_is_open && joins_neighbours(behavior, previous_is_match, is_match);
      previous_is_match = is_match;
      if (segment.text.empty() || (is_match && behavior == SplitBehavior::kRemoved)) continue;
      if (!word_is_open) {
        words.push_back({.is_first = word.is_first && segment.text.data() == word.text.data()});
      }
      words.back().text += segment.text;
      word_is_open = true;
    }
  };
  return {split, splitting_rule(pattern, behavior, invert)};
}

PreTokenizer digits_pre_tokenizer(bool individual_digits) {
  const auto behavior = individual_digits ? SplitBehavior::kIsolated : SplitBehavior::kContiguous;
  return split_pre_tokenizer(Pattern::regex(R"(\p{N})"), behavior, /*invert=*/false);
}

PreTokenizer punctuation_pre_tokenizer(SplitBehavior behavior) {
  // ASCII's symbols count too.
  return split_pre_tokenizer(Pattern::regex(R"([\p{P}$+<=>^`|~])"), behavior, /*invert=*/false);
}

PreTokenizer whitespace_pre_tokenizer() {
  return split_pre_tokenizer(Pattern::regex(R"(\p{White_Space}+)"), SplitBehavior::kRemoved,
                             /*invert=*/false);
}

PreTokenizer byte_level_pre_tokenizer(bool add_prefix_space, bool use_regex) {
  if (!add_prefix_space && !use_regex) return byte_spelling_pre_tokenizer();
  std::vector<PreTokenizer> steps;
  if (add_prefix_space) steps.push_back(leading_space_pre_tokenizer());
  if (use_regex) {
    steps.push_back(split_pre_tokenizer(Pattern::regex(to_pcre2(kByteLevelWords)),
                                        SplitBehavior::kIsolated, /*invert=*/false));
  }
  steps.push_back(byte_spelling_pre_tokenizer());
  return pre_tokenizer_sequence(steps);
}

PreTokenizer metaspace_pre_tokenizer(const std::string& replacement, PrependScheme scheme,
                                     bool split) {
  const Normalizer replace = replace_normalizer(Pattern::literal(" "), replacement);
  const auto mark = [=](const Word& word, std::vector<Word>& words) {
    std::string text = replace(word.text);
    if (prepends(scheme, word) && !text.starts_with(replacement)) text.insert(0, replacement);
    words.push_back({std::move(text), word.is_first});
  };
  PreTokenizer mark_spaces = {mark, replace.seam_rule};
  if (!split) return mark_spaces;
  return pre_tokenizer_sequence(
      {mark_spaces, split_pre_tokenizer(Pattern::literal(replacement),
                                        SplitBehavior::kMergedWithNext, /*invert=*/false)});
}

PreTokenizer word_marking_pre_tokenizer(const std::string& mark, PrependScheme scheme) {
  const auto mark_words = [split = whitespace_pre_tokenizer().split, mark, scheme](
                              const Word& word, std::vector<Word>& words) {
    std::vector<Word> parts;
    split(word, parts);
    std::string text;
    for (const Word& part : parts) {
      const bool is_marked = !text.empty() || prepends(scheme, word);
      if (is_marked && !part.text.starts_with(mark)) text += mark;
      text += part.text;
    }
    if (!text.empty()) words.push_back({std::move(text), word.is_first});
  };
  return {mark_words, [code = first_character(mark).code](Seam& seam) {
            if (is_white_space(seam.right)) seam.right = code;
            return is_white_space(seam.left) ? SeamFate::kLost : SeamFate::kPassed;
          }};
}

PreTokenizer pre_tokenizer_sequence(const std::vector<PreTokenizer>& steps) {
  const auto split = [steps](const Word& word, std::vector<Word>& words) {
    std::vector<Word> inputs = {word};
    std::vector<Word> outputs;
    for (const PreTokenizer& step : steps) {
      for (const Word& input : inputs) step.split(input, outputs);
      std::size_t bytes = 0;
      for (const Word& output : outputs) bytes += output.text.size();
      check_growth(word.text.size(), bytes);
      inputs.swap(outputs);
      outputs.clear();
    }
    words.insert(words.end(), std::move_iterator(inputs.begin()), std::move_iterator(inputs.end()));
  };
  return {split, [steps](Seam& seam) { return follow_seam<PreTokenizer>(steps, seam); }};
}

}  // namespace sailfin::tokenizing
