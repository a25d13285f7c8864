#include "text/tokenizer/piece_trie.h"

#include <algorithm>
#include <queue>
#include <span>
#include <utility>

namespace sailfin::tokenizing {

PieceTrie::PieceTrie(const Vocabulary& vocabulary) : links_(1), labels_(1, '\0') {
  using Piece = std::pair<std::string_view, TokenId>;
  std::vector<Piece> pieces;
  for (const auto& [spelling, id] : vocabulary.entries()) pieces.emplace_back(spelling, id);
  std::ranges::stable_sort(pieces, {}, &Piece::first);

  // For each node in turn: the pieces that start with its prefix, and the length of that.
  std::queue<std::pair<std::span<const Piece>, std::size_t>> pending;
  pending.emplace(pieces, 0);
  for (Node node = kRoot; !pending.empty(); ++node, pending.pop()) {
    auto [rest, depth] = pending.front();
    for (; !rest.empty() && rest.front().first.size() == depth; rest = rest.subspan(1)) {
      links_[node].token = rest.front().second;
    }
    links_[node].first_child = links_.size();
    while (!rest.empty()) {
      const char label = rest.front().first[depth];
      std::size_t count = 1;
      while (count < rest.size() && rest[count].first[depth] == label) ++count;
      pending.emplace(rest.first(count), depth + 1);
      rest = rest.subspan(count);
      ++links_[node].children;
      links_.emplace_back();
      labels_ += label;
    }
  }
}

}  // namespace sailfin::tokenizing
