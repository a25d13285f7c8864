#include "text/tokenizer/unigram.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <utility>

#include "core/error.h"
#include "text/tokenizer/utf8.h"

namespace sailfin::tokenizing {
namespace {

/// An unknown character scores so much below the rarest token.
constexpr double kUnknownPenalty = 10;

}  // namespace

/// The last token of the best way to cut a word up to some byte.
struct Unigram::Ending {
  double score = 0;
  /// Zero while no way is known.
  std::uint32_t bytes = 0;
  TokenId token = 0;
};

Unigram::Unigram(Vocabulary vocabulary, std::vector<double> scores, const Options& options)
    : vocabulary_(std::move(vocabulary)),
      scores_(std::move(scores)),
      options_(options),
      unknown_score_(std::ranges::min(scores_) - kUnknownPenalty),
      trie_(vocabulary_) {}

void Unigram::encode(std::span<const Word> words, std::vector<TokenId>& tokens) const {
  std::vector<Ending> endings;
  for (const Word& word : words) {
    const std::string_view text = word.text;
    find_best_endings(text, endings);
    const auto before = std::ssize(tokens);
    for (std::size_t end = text.size(); end > 0;) {
      const std::size_t run_end = end;
      while (end > 0 && endings[end].token == options_.unknown) end -= endings[end].bytes;
      if (end < run_end) {
        append_unknown(text.substr(end, run_end - end), tokens);
      } else {
        tokens.push_back(endings[end].token);
        end -= endings[end].bytes;
      }
    }
    std::reverse(tokens.begin() + before, tokens.end());
  }
}

/// Viterbi's search. Of ways that score alike, the one with the longest last token wins.
void Unigram::find_best_endings(std::string_view word, std::vector<Ending>& endings) const {
  endings.assign(word.size() + 1, {});
  for (std::size_t start = 0; start < word.size();) {
    const std::size_t character = first_character(word.substr(start)).size;
    const auto offer = [&](TokenId token, std::size_t bytes, double own_score) {
      const double score = endings[start].score + own_score;
      Ending& best = endings[start + bytes];
      if (best.bytes == 0 || score > best.score)
        best = {score, static_cast<std::uint32_t>(bytes), token};
    };
    bool is_known = false;
    trie_.walk(PieceTrie::kRoot, word.substr(start), [&](TokenId token, std::size_t bytes) {
      offer(token, bytes, scores_[token]);
      is_known = is_known || bytes == character;
    });
    if (!is_known) {
      if (!options_.unknown) {
        reject("prompt", "the tokenizer has no token for {:?}, and tokenizer.json names no unk_id",
               word.substr(start, character));
      }
      offer(*options_.unknown, character, unknown_score_);
    }
    start += character;
  }
}

/// Backwards, as the word's other tokens are.
void Unigram::append_unknown(std::string_view run, std::vector<TokenId>& tokens) const {
  if (const auto token = vocabulary_.find(run)) return tokens.push_back(*token);
  std::vector<TokenId> bytes;
  for (const unsigned char byte : options_.byte_fallback ? run : std::string_view()) {
    if (const auto token = vocabulary_.find(fmt::format("<0x{:02X}>", byte)))
      bytes.push_back(*token);
  }
  if (bytes.size() < run.size()) bytes = {options_.unknown.value_or(0)};
  tokens.insert(tokens.end(), bytes.rbegin(), bytes.rend());
}

}  // namespace sailfin::tokenizing
