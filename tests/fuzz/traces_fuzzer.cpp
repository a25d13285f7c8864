// One part: a file of traces in AgentX's format.

#include <algorithm>
#include <memory>
#include <utility>
#include <vector>

#include "cli/bench/replay/agentx.h"
#include "cli/bench/replay/playback.h"
#include "fuzz/harness.h"

namespace sailfin::fuzz {
namespace {

using bench::Playback;

void check_prompts(const bench::Conversation& conversation) {
  for (int index = 0; index < std::ssize(conversation.turns); ++index) {
    const bench::Turn& turn = conversation.turns[index];
    expect(turn.parent < index && turn.input_len > 0 && turn.output_len > 0, "a turn can be sent");
    int length = 0;
    for (const auto& [owner, end] : segments_of(conversation, index, turn.input_len)) {
      const bench::Turn& source = conversation.turns[owner];
      expect(source.shared_len == length && end <= source.input_len, "segments join up");
      length = end;
    }
    expect(length == turn.input_len, "a prompt has its length");
  }
}

/// How often each turn is sent.
std::vector<int> play(Playback playback) {
  const std::vector<bench::Turn>& turns = playback.conversation().turns;
  std::vector<int> counts(turns.size());
  for (const int turn : playback.take_warm_ups()) ++counts[turn];
  while (!playback.has_ended()) {
    const std::vector<Playback::Cue> cues = playback.take_cues();
    expect(!cues.empty(), "a conversation goes on until its end");
    for (const Playback::Cue& cue : cues) {
      expect(cue.gap.count() >= 0, "no gap is negative");
      const bench::Step step = playback.step_of(cue);
      if (step.is_subagent) {
        playback.fork(cue);
        continue;
      }
      ++counts[step.target];
      expect(playback.send(step.target) <= turns[step.target].input_len, "a hit is in its prompt");
      playback.finish(cue);
    }
  }
  return counts;
}

}  // namespace

void run(const Input& input) {
  set_file("traces.jsonl", input[0]);
  for (bench::Conversation& trace : bench::read_agentx(folder() / "traces.jsonl")) {
    check_prompts(trace);
    const auto conversation = std::make_shared<const bench::Conversation>(std::move(trace));
    const std::vector<int> whole = play(Playback(conversation, 0));
    expect(std::ranges::count(whole, 1) == std::ssize(whole), "each turn is sent once");
    const std::vector<int> half = play(Playback(conversation, 0.5));
    expect(std::ranges::max(half) == 1 && half.back() == 1, "from partway, none is sent twice");
  }
}

}  // namespace sailfin::fuzz
