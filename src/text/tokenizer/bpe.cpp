#include "text/tokenizer/bpe.h"

#include <algorithm>
#include <functional>
#include <limits>
#include <queue>
#include <utility>

#include "core/error.h"
#include "text/tokenizer/utf8.h"

namespace sailfin::tokenizing {
namespace {

/// Orders as the pair does. Neither number may be negative.
std::uint64_t pack(std::int32_t high, std::int32_t low) {
  return static_cast<std::uint64_t>(high) << std::numeric_limits<std::uint32_t>::digits |
         static_cast<std::uint64_t>(low);
}

constexpr int kPairHashBits = 20;

std::size_t hash_pair(char32_t left, char32_t right) {
  constexpr std::uint64_t kSpreader = 0x9E3779B97F4A7C15;
  return pack(static_cast<std::int32_t>(left), static_cast<std::int32_t>(right)) * kSpreader >>
         (std::numeric_limits<std::uint64_t>::digits - kPairHashBits);
}

}  // namespace

/// Applies the rules to one word at a time: lowest rank first, then leftmost. The symbols form a
/// linked list, and a heap holds the pairs that may merge.
class Bpe::Merger {
 public:
  explicit Merger(const FlatMap<std::uint64_t, Rule>& rules) : rules_(rules) {}

  void merge(std::span<const TokenId> characters, std::vector<TokenId>& tokens) {
    if (characters.empty()) return;
    link(characters);
    for (Place place = 0; place < std::ssize(symbols_); ++place) offer(place);
    while (!candidates_.empty()) {
      const std::uint64_t candidate = candidates_.top();
      candidates_.pop();
      const auto place = static_cast<Place>(candidate);
      // The pair may have changed since it was offered.
      const Rule* rule = symbols_[place].rule;
      if (rule != nullptr && pack(rule->rank, place) == candidate) merge_with_next(place);
    }
    for (Place place = 0; place != kNone; place = symbols_[place].next) {
      tokens.push_back(symbols_[place].token);
    }
  }

 private:
  using Place = std::int32_t;
  static constexpr Place kNone = -1;

  struct Symbol {
    TokenId token;
    Place previous;
    Place next;
    /// The rule that merges this symbol with the next, if there is one.
    const Rule* rule = nullptr;
  };

  void link(std::span<const TokenId> characters) {
    if (!std::in_range<Place>(characters.size())) reject("prompt", "the text is too long");
    symbols_.clear();
    for (Place place = 0; place < std::ssize(characters); ++place) {
      symbols_.push_back({characters[place], place == 0 ? kNone : place - 1, place + 1});
    }
    symbols_.back().next = kNone;
  }

  void offer(Place place) {
    Symbol& left = symbols_[place];
    left.rule =
        left.next == kNone ? nullptr : rules_.find(pack(left.token, symbols_[left.next].token));
    if (left.rule != nullptr) candidates_.push(pack(left.rule->rank, place));
  }

  void merge_with_next(Place place) {
    Symbol& left = symbols_[place];
    Symbol& right = symbols_[left.next];
    left.token = left.rule->merged;
    left.next = right.next;
    right.rule = nullptr;
    if (left.next != kNone) symbols_[left.next].previous = place;
    if (left.previous != kNone) offer(left.previous);
    offer(place);
  }

  const FlatMap<std::uint64_t, Rule>& rules_;
  std::vector<Symbol> symbols_;
  std::priority_queue<std::uint64_t, std::vector<std::uint64_t>, std::greater<>> candidates_;
};

Bpe::Bpe(Vocabulary vocabulary, std::span<const Merge> merges, Options options)
    : vocabulary_(std::move(vocabulary)), options_(std::move(options)), rules_(merges.size()) {
  std::int32_t rank = 0;
  for (const Merge& merge : merges) {
    rules_.set(pack(merge.left, merge.right),
               {options_.ranks_by_result ? merge.merged : rank++, merge.merged});
  }
  for (char32_t code = 0; code < 2 * kByteValues; ++code) {
    character_tokens_.push_back(vocabulary_.find(to_utf8(code)));
  }
  // With that option, a part of a word may be a token that no merges would make.
  if (!options_.ignore_merges) note_merged_pairs(merges);
  if (!options_.byte_fallback) return;
  for (int byte = 0; byte < kByteValues; ++byte) {
    byte_tokens_[byte] = vocabulary_.find(to_byte_token(byte));
  }
}

void Bpe::encode(std::span<const Word> words, std::vector<TokenId>& tokens) const {
  Merger merger(rules_);
  std::vector<TokenId> characters;
  for (const Word& word : words) {
    if (const auto whole = options_.ignore_merges ? vocabulary_.find(word.text) : std::nullopt) {
      tokens.push_back(*whole);
      continue;
    }
    characters.clear();
    append_characters(word.text, characters);
    merger.merge(characters, tokens);
  }
}

bool Bpe::parts_at(const Seam& seam) const {
  if (may_merge_.empty()) return false;
  std::vector<TokenId> unused;
  const auto spelling_of = [&](char32_t code, bool is_left) -> std::optional<char32_t> {
    const std::string character = to_utf8(code);
    if (vocabulary_.find(character)) return code;
    if (!append_bytes(character, unused)) return std::nullopt;
    return is_left ? to_byte_token(0).back() : to_byte_token(0).front();
  };
  // An unknown token that is owed must not be overtaken from the right.
  const auto has_token = [](const std::optional<TokenId>& token) { return token.has_value(); };
  if (!vocabulary_.find(to_utf8(seam.left)) && !std::ranges::all_of(byte_tokens_, has_token)) {
    return false;
  }
  const auto left = spelling_of(seam.left, /*is_left=*/true);
  const auto right = spelling_of(seam.right, /*is_left=*/false);
  return left && right && !may_merge_[hash_pair(*left, *right)];
}

void Bpe::note_merged_pairs(std::span<const Merge> merges) {
  std::vector<const std::string*> spellings;
  for (const auto& [spelling, id] : vocabulary_.entries()) {
    if (id >= std::ssize(spellings)) spellings.resize(id + 1);
    // Rules go by ids, so a second spelling would hide what they join.
    if (std::exchange(spellings[id], &spelling) != nullptr) return;
  }
  may_merge_.resize(std::size_t{1} << kPairHashBits);
  for (const Merge& merge : merges) {
    may_merge_[hash_pair(last_character(*spellings[merge.left]).code,
                         first_character(*spellings[merge.right]).code)] = true;
  }
}

void Bpe::append_characters(std::string_view word, std::vector<TokenId>& tokens) const {
  // As in `tokenizers`, an unknown token is written late, so byte tokens may overtake it.
  bool owes_unknown = false;
  const auto settle_unknown = [&] {
    if (std::exchange(owes_unknown, false)) tokens.push_back(unknown_token());
  };
  while (!word.empty()) {
    const auto [code, size] = first_character(word);
    const std::string_view character = word.substr(0, size);
    word.remove_prefix(size);
    if (const auto token = code < character_tokens_.size() ? character_tokens_[code]
                                                           : vocabulary_.find(character)) {
      settle_unknown();
      tokens.push_back(*token);
    } else if (!append_bytes(character, tokens) && options_.unk_token) {
      if (!options_.fuse_unk) settle_unknown();
      owes_unknown = true;
    }
  }
  settle_unknown();
}

bool Bpe::append_bytes(std::string_view character, std::vector<TokenId>& tokens) const {
  const auto has_token = [&](unsigned char byte) { return byte_tokens_[byte].has_value(); };
  if (!std::ranges::all_of(character, has_token)) return false;
  for (const unsigned char byte : character) tokens.push_back(*byte_tokens_[byte]);
  return true;
}

TokenId Bpe::unknown_token() const {
  // Not checked at load: a byte-level tokenizer may name a token that it lacks and never needs.
  const auto token = vocabulary_.find(*options_.unk_token);
  if (!token) {
    reject("prompt", "the tokenizer lacks a character of this text, and also its unk_token \"{}\"",
           *options_.unk_token);
  }
  return *token;
}

}  // namespace sailfin::tokenizing
