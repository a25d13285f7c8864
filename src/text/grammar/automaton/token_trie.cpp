#include "text/grammar/automaton/token_trie.h"

#include <algorithm>
#include <utility>

namespace sailfin::grammar {

void TokenTrie::add(std::vector<Entry> entries) {
  std::ranges::sort(entries, {}, &Entry::text);
  nodes_.pop_back();
  std::vector<std::uint32_t> path;
  const auto climb_to = [&](std::size_t depth) {
    for (; path.size() > depth; path.pop_back()) nodes_[path.back()].end = nodes_.size();
  };
  std::string_view before;
  for (const auto& [token, text, rank] : entries) {
    climb_to(std::ranges::mismatch(text, std::exchange(before, text)).in1 - text.begin());
    while (path.size() < text.size()) {
      const auto depth = static_cast<std::uint32_t>(path.size());
      path.push_back(nodes_.size());
      nodes_.push_back({.first_token = static_cast<std::uint32_t>(tokens_.size()),
                        .depth = depth,
                        .byte = static_cast<std::uint8_t>(text[depth])});
    }
    for (const std::uint32_t node : path) nodes_[node].rank = std::max(nodes_[node].rank, rank);
    tokens_.push_back(token);
  }
  climb_to(0);
  nodes_.push_back({.first_token = static_cast<std::uint32_t>(tokens_.size())});
}

}  // namespace sailfin::grammar
