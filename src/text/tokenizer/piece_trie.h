#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "text/tokenizer/vocabulary.h"

namespace sailfin::tokenizing {

/// Finds the tokens that a text starts with. Unlike a ByteTrie it cannot grow, and so keeps each
/// node's children side by side.
class PieceTrie {
 public:
  using Node = std::uint32_t;
  static constexpr Node kRoot = 0;

  /// Of tokens that are spelled alike, the last counts.
  explicit PieceTrie(const Vocabulary& vocabulary);

  /// Calls visit(id, bytes) for each token that is `node`'s prefix and then so many of the text's
  /// bytes, the shortest first. Returns the node of all the text, if there is one.
  template <typename Visit>
  std::optional<Node> walk(Node node, std::string_view text, const Visit& visit) const {
    for (std::size_t bytes = 1; bytes <= text.size(); ++bytes) {
      const Links& links = links_[node];
      const void* label = std::memchr(&labels_[links.first_child], text[bytes - 1], links.children);
      if (label == nullptr) return std::nullopt;
      node = static_cast<const char*>(label) - labels_.data();
      if (links_[node].token >= 0) visit(links_[node].token, bytes);
    }
    return node;
  }

 private:
  struct Links {
    Node first_child = kRoot;
    std::uint32_t children = 0;
    TokenId token = -1;
  };

  std::vector<Links> links_;
  /// For each node, the byte that leads to it.
  std::string labels_;
};

}  // namespace sailfin::tokenizing
