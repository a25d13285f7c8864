#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "text/tokenizer/pattern.h"
#include "text/tokenizer/seam.h"

namespace sailfin::tokenizing {

/// A stretch of text that no merge may cross. Never empty.
struct Word {
  std::string text;
  /// Whether nothing comes before it, not even an added token.
  bool is_first = false;
};

struct PreTokenizer {
  /// Appends the words that one word splits into.
  std::function<void(const Word&, std::vector<Word>&)> split;
  SeamRule seam_rule;
};

/// What becomes of the matches of a pattern.
enum class SplitBehavior { kRemoved, kIsolated, kMergedWithPrevious, kMergedWithNext, kContiguous };

/// Which words get a leading space.
enum class PrependScheme { kAlways, kFirst, kNever };

// The first and last steps of byte_level_pre_tokenizer().
PreTokenizer leading_space_pre_tokenizer();
PreTokenizer byte_spelling_pre_tokenizer();

/// With `invert`, the gaps count as the matches.
PreTokenizer split_pre_tokenizer(const Pattern& pattern, SplitBehavior behavior, bool invert);
PreTokenizer digits_pre_tokenizer(bool individual_digits);
PreTokenizer punctuation_pre_tokenizer(SplitBehavior behavior);
PreTokenizer whitespace_pre_tokenizer();
PreTokenizer byte_level_pre_tokenizer(bool add_prefix_space, bool use_regex);
PreTokenizer metaspace_pre_tokenizer(const std::string& replacement, PrependScheme scheme,
                                     bool split);
/// Splits nothing: one mark takes the place of each run of white space that a word follows.
PreTokenizer word_marking_pre_tokenizer(const std::string& mark, PrependScheme scheme);
PreTokenizer pre_tokenizer_sequence(const std::vector<PreTokenizer>& steps);

}  // namespace sailfin::tokenizing
