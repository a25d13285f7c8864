#pragma once

#include <span>
#include <vector>

#include "cache/prefix_tree.h"

namespace sailfin {

/// Tells conversations from one-off prompts, by their tokens alone. A request that ends marks the
/// end of its prompt, and the next one whose hit passes the mark takes it and is the following
/// turn. A system prompt that many share has no mark, and so makes none of them a later turn.
class Conversations {
 public:
  /// The tree must outlive it.
  explicit Conversations(PrefixTree& tree) : tree_(tree) {}

  /// `reply_end` is the request's last prefix, and its prompt ends `reply_pages` before that.
  void end_turn(PrefixId reply_end, int reply_pages, bool was_first);
  /// If a hit continues a conversation, this gives the prefixes whose snapshots the new turn
  /// supersedes: the hit's own, and those of the earlier reply. Otherwise it gives none.
  std::vector<PrefixId> begin_turn(std::span<const PrefixId> hit);
  /// Whether most recent first turns were followed, so that a new prompt is no one-off either.
  bool first_turns_return() const { return followed_ > first_turns_ / 2; }

 private:
  PrefixTree& tree_;
  // Both fade with each first turn.
  double first_turns_ = 0;
  double followed_ = 0;
};

}  // namespace sailfin
