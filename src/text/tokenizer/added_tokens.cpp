#include "text/tokenizer/added_tokens.h"

#include <algorithm>
#include <utility>

#include "text/tokenizer/pattern.h"
#include "text/tokenizer/utf8.h"

namespace sailfin::tokenizing {
namespace {

bool is_word_character(std::string_view character) {
  static const Pattern kWord = Pattern::regex(R"([\p{Alphabetic}\p{M}\p{Nd}\p{Pc}\p{Join_C}])");
  return !character.empty() && kWord.segments(character).front().is_match;
}

bool touches_word(std::string_view before, std::string_view after) {
  return is_word_character(before.substr(before.size() - last_character(before).size)) ||
         is_word_character(after.substr(0, first_character(after).size));
}

}  // namespace

AddedTokenSplitter::AddedTokenSplitter(std::span<const AddedToken> tokens, bool normalized) {
  for (const AddedToken& token : tokens) {
    if (token.normalized != normalized) continue;
    ByteTrie::Node node = ByteTrie::kRoot;
    for (const char byte : token.content) node = trie_.extend(node, byte);
    endings_.resize(trie_.size());
    if (!endings_[node]) endings_[node] = tokens_.size();
    tokens_.push_back(token);
    if (token.content.empty()) continue;
    const char first = token.content.front();
    if (!std::exchange(is_first_byte_[static_cast<unsigned char>(first)], true))
      first_bytes_ += first;
  }
}

std::vector<AddedTokenSplitter::Piece> AddedTokenSplitter::split(std::string_view text) const {
  std::vector<Piece> pieces;
  std::size_t covered = 0;
  // So that a run of white space is read once, however many tokens lie within it.
  std::size_t spaces_end = 0;
  for (std::size_t place = 0; (place = next_candidate(text, place)) < text.size();) {
    const std::size_t begin = place;
    const AddedToken* token = longest_at_start(text.substr(begin));
    place += token != nullptr ? token->content.size() : 1;
    if (token == nullptr) continue;
    if (token->single_word && touches_word(text.substr(0, begin), text.substr(place))) continue;

    // A token of white space can begin inside what the one before it swallowed.
    std::string_view gap = text.substr(covered, std::max(begin, covered) - covered);
    if (token->lstrip) gap = trim_end(gap);
    if (!gap.empty()) pieces.push_back({.text = gap});
    pieces.push_back({.token = token->id});
    if (token->rstrip) {
      spaces_end = text.size() - trim_start(text.substr(std::max(place, spaces_end))).size();
    }
    covered = token->rstrip ? spaces_end : place;
  }
  if (covered < text.size()) pieces.push_back({.text = text.substr(covered)});
  return pieces;
}

SeamFate AddedTokenSplitter::follow(const Seam& seam) const {
  if (tokens_.empty()) return SeamFate::kPassed;
  // A token on either side may swallow it.
  if (is_white_space(seam.left)) return SeamFate::kLost;
  const std::string left = to_utf8(seam.left);
  const std::string both = left + to_utf8(seam.right);
  // One that starts at the seam ends the text before it, just as a cut does.
  const bool is_touched = std::ranges::any_of(tokens_, [&](const AddedToken& token) {
    return token.content.ends_with(left) || token.content.find(both) != std::string::npos;
  });
  return is_touched ? SeamFate::kLost : SeamFate::kPassed;
}

std::size_t AddedTokenSplitter::next_candidate(std::string_view text, std::size_t place) const {
  // Most tokenizers have only "<", which is found many bytes at a time.
  if (first_bytes_.size() == 1) return std::min(text.find(first_bytes_[0], place), text.size());
  while (place < text.size() && !is_first_byte_[static_cast<unsigned char>(text[place])]) ++place;
  return place;
}

const AddedToken* AddedTokenSplitter::longest_at_start(std::string_view text) const {
  const AddedToken* longest = nullptr;
  std::optional<ByteTrie::Node> node = ByteTrie::kRoot;
  for (const char byte : text) {
    node = trie_.child(*node, byte);
    if (!node) break;
    if (const auto ending = endings_[*node]) longest = &tokens_[*ending];
  }
  return longest;
}

}  // namespace sailfin::tokenizing
