#pragma once

#include <memory>
#include <vector>

#include "cli/bench/replay/conversation.h"

namespace sailfin::bench {

/// One pass through a conversation: which turns are due, and what a cache could hold of them. It
/// has no clock, and sends nothing.
class Playback {
 public:
  /// A step that waits for nothing but its gap.
  struct Cue {
    int agent = 0;
    int step = 0;
    RecordedTime gap{};
  };

  /// The first `share` of the turns, from 0 to 1, are history: they are not played. The last never
  /// is.
  Playback(std::shared_ptr<const Conversation> conversation, double share);

  const Conversation& conversation() const { return *conversation_; }
  const Step& step_of(const Cue& cue) const;

  /// The fewest turns of the history that hold all that later ones share with it. They count as
  /// sent.
  std::vector<int> take_warm_ups();
  /// Returns how many of that turn's first tokens were sent before.
  int send(int turn);

  /// Those that have become due since the last call.
  std::vector<Cue> take_cues();
  /// Once a subagent's gap has passed.
  void fork(const Cue& cue);
  /// Once a request has ended.
  void finish(const Cue& cue);
  bool has_ended() const { return agents_.front().has_ended; }

 private:
  struct Progress {
    std::vector<bool> is_done;
    /// How many steps are due or further, and how many of the first in `by_end` are done.
    int cued = 0;
    int done = 0;
    bool has_ended = false;
    /// The main agent's step that forked it.
    int fork_step = 0;
  };

  void advance(int agent);
  /// Whether it has ended at once.
  bool start_subagent(int step);

  std::shared_ptr<const Conversation> conversation_;
  /// What starts before this is history.
  RecordedTime cut_;
  std::vector<Progress> agents_;
  std::vector<Cue> cues_;
  /// For each turn, the position up to which its new tokens were sent.
  std::vector<int> sent_ends_;
};

}  // namespace sailfin::bench
