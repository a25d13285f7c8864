#include "cache/conversations.h"

#include <utility>

namespace sailfin {

void Conversations::end_turn(PrefixId reply_end, int reply_pages, bool was_first) {
  constexpr double kKept = 0.99;
  PrefixId prompt_end = reply_end;
  while (reply_pages-- > 0) prompt_end = tree_.parent(prompt_end);
  tree_.marks(prompt_end).reply_end = reply_end;
  tree_.marks(prompt_end).ends_first_turn = was_first;
  if (!was_first) return;
  first_turns_ = first_turns_ * kKept + 1;
  followed_ *= kKept;
}

std::vector<PrefixId> Conversations::begin_turn(std::span<const PrefixId> hit) {
  std::vector<PrefixId> superseded;
  bool continues = false;
  for (const PrefixId prompt_end : hit) {
    PrefixTree::Marks& marks = tree_.marks(prompt_end);
    if (marks.reply_end == kNoPrefix) continue;
    continues = true;
    if (marks.ends_first_turn) ++followed_;
    const std::size_t known = superseded.size();
    PrefixId prefix = std::exchange(marks.reply_end, kNoPrefix);
    for (; prefix != kNoPrefix && prefix != prompt_end; prefix = tree_.parent(prefix)) {
      superseded.push_back(prefix);
    }
    // The reply was evicted, and its id has gone to another prefix.
    if (prefix == kNoPrefix) superseded.resize(known);
  }
  if (continues) superseded.insert(superseded.end(), hit.begin(), hit.end());
  return superseded;
}

}  // namespace sailfin
