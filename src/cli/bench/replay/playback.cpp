#include "cli/bench/replay/playback.h"

#include <algorithm>
#include <utility>

namespace sailfin::bench {

Playback::Playback(std::shared_ptr<const Conversation> conversation, double share)
    : conversation_(std::move(conversation)), sent_ends_(conversation_->turns.size()) {
  const std::vector<Turn>& turns = conversation_->turns;
  const auto played = static_cast<std::size_t>(share * static_cast<double>(turns.size()));
  // A fork may come before the first turn.
  cut_ = played == 0 ? RecordedTime::min() : turns[std::min(played, turns.size() - 1)].start;
  for (const Agent& agent : conversation_->agents) {
    agents_.push_back({.is_done = std::vector<bool>(agent.steps.size())});
  }
  advance(0);
}

const Step& Playback::step_of(const Cue& cue) const {
  return conversation_->agents[cue.agent].steps[cue.step];
}

std::vector<int> Playback::take_warm_ups() {
  const std::vector<Turn>& turns = conversation_->turns;
  std::vector<int> needed_ends(turns.size());
  for (const Turn& turn : turns) {
    if (turn.start < cut_ || turn.parent < 0) continue;
    needed_ends[turn.parent] = std::max(needed_ends[turn.parent], turn.shared_len);
  }
  std::vector<int> warm_ups;
  // The latest prompts hold most of the others.
  for (int turn = static_cast<int>(turns.size()) - 1; turn >= 0; --turn) {
    if (turns[turn].start >= cut_ || sent_ends_[turn] >= needed_ends[turn]) continue;
    send(turn);
    warm_ups.push_back(turn);
  }
  std::ranges::reverse(warm_ups);
  return warm_ups;
}

int Playback::send(int turn) {
  int known = 0;
  for (const Segment& segment :
       segments_of(*conversation_, turn, conversation_->turns[turn].input_len)) {
    int& sent_end = sent_ends_[segment.turn];
    // Whatever sent a part of a segment sent all that comes before it.
    known = std::max(known, std::min(sent_end, segment.end));
    sent_end = std::max(sent_end, segment.end);
  }
  return known;
}

std::vector<Playback::Cue> Playback::take_cues() { return std::exchange(cues_, {}); }

void Playback::fork(const Cue& cue) {
  if (start_subagent(cue.step)) finish(cue);
}

void Playback::finish(const Cue& cue) {
  Progress& progress = agents_[cue.agent];
  progress.is_done[cue.step] = true;
  advance(cue.agent);
  if (cue.agent != 0 && progress.has_ended) finish({.agent = 0, .step = progress.fork_step});
}

bool Playback::start_subagent(int step) {
  const int subagent = conversation_->agents.front().steps[step].target;
  agents_[subagent].fork_step = step;
  advance(subagent);
  return agents_[subagent].has_ended;
}

void Playback::advance(int agent) {
  const auto& [steps, by_end] = conversation_->agents[agent];
  Progress& progress = agents_[agent];
  while (true) {
    while (progress.done < std::ssize(steps) && progress.is_done[by_end[progress.done]]) {
      ++progress.done;
    }
    if (progress.cued == std::ssize(steps) || steps[progress.cued].awaited > progress.done) break;
    const int index = progress.cued++;
    const Step& step = steps[index];
    if (step.start >= cut_) {
      cues_.push_back({agent, index, step.gap});
    } else {
      progress.is_done[index] = !step.is_subagent || start_subagent(index);
    }
  }
  progress.has_ended = progress.done == std::ssize(steps);
}

}  // namespace sailfin::bench
