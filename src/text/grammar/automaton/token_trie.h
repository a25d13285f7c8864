#pragma once

#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "sailfin/request.h"

namespace sailfin::grammar {

/// Texts of tokens, laid out in preorder to be walked through an automaton.
class TokenTrie {
 public:
  struct Entry {
    TokenId token = 0;
    /// Not empty.
    std::string_view text;
    /// A walk may pass over the entries up to some rank.
    std::uint8_t rank = 0;
  };

  struct Node {
    /// The first node that is not below it.
    std::uint32_t end = 0;
    /// Its tokens run from here to the next node's.
    std::uint32_t first_token = 0;
    /// The bytes before its own.
    std::uint32_t depth = 0;
    std::uint8_t byte = 0;
    /// The highest at or below it.
    std::uint8_t rank = 0;
  };

  /// These share no node with earlier entries. The texts are not kept.
  void add(std::vector<Entry> entries);

  std::span<const Node> nodes() const { return std::span(nodes_).first(nodes_.size() - 1); }
  /// Those that end at the nodes from `first` to before `end`.
  std::span<const TokenId> tokens(std::size_t first, std::size_t end) const {
    return {tokens_.data() + nodes_[first].first_token, tokens_.data() + nodes_[end].first_token};
  }

 private:
  /// The last only marks the end of the tokens.
  std::vector<Node> nodes_ = {Node()};
  std::vector<TokenId> tokens_;
};

}  // namespace sailfin::grammar
