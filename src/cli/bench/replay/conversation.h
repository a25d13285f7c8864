#pragma once

#include <chrono>
#include <vector>

namespace sailfin::bench {

/// Whole numbers, so that a request's end and the next one's start can be equal.
using RecordedTime = std::chrono::microseconds;

/// The most tokens of a prompt or a reply. A body of that many takes about 100 MB.
inline constexpr int kLongestTurn = 1 << 24;

/// A request. Its prompt is the first `shared_len` tokens of its parent's, and then new ones.
struct Turn {
  RecordedTime start{};
  int input_len = 0;
  int output_len = 0;
  /// The earlier turn in which the last of the shared tokens was new. -1 if none are shared.
  int parent = -1;
  int shared_len = 0;
};

/// What an agent does: a request, or a subagent from its fork to its end.
struct Step {
  RecordedTime start{};
  RecordedTime end{};
  /// An index into the conversation's turns, or into its agents.
  int target = 0;
  bool is_subagent = false;
  /// It waits for that many steps of its agent's `by_end`, and then for `gap`.
  int awaited = 0;
  RecordedTime gap{};
};

struct Agent {
  /// By their starts.
  std::vector<Step> steps;
  /// Indexes of `steps`, by their ends.
  std::vector<int> by_end;
};

struct Conversation {
  /// By their starts. There is at least one.
  std::vector<Turn> turns;
  /// The first is the main agent, and forks the others.
  std::vector<Agent> agents;
};

/// Makes each step wait for those that had ended when it was recorded to start, and then for as
/// long as it did. So steps overlap as they did, however fast the server is. No step may end before
/// its start, or start before `start`.
Agent make_agent(std::vector<Step> steps, RecordedTime start);

/// Tokens of a prompt that were new in `turn`: those from its `shared_len` up to `end`.
struct Segment {
  int turn = 0;
  int end = 0;
};

/// What the first `length` tokens of a turn's prompt are made of, in their order.
std::vector<Segment> segments_of(const Conversation& conversation, int turn, int length);

/// The most tokens in and out of any turn.
int longest_context(const Conversation& conversation);

}  // namespace sailfin::bench
