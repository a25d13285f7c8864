#include "cli/bench/replay/playback.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <map>
#include <random>

#include "cli/bench/replay/stand_in.h"
#include "cli/bench/statistics.h"

namespace sailfin::bench {
namespace {

using ::testing::ElementsAre;

/// Requests and subagents at random times, which overlap, touch and tie.
std::shared_ptr<const Conversation> tangle(std::mt19937_64& random) {
  const auto draw = [&](int most) { return std::uniform_int_distribution(0, most)(random); };
  const auto conversation = std::make_shared<Conversation>();
  std::vector<std::vector<Step>> steps(1 + draw(4));
  RecordedTime now(0);
  for (int turn = 0; turn < 30; ++turn) {
    now += RecordedTime(draw(3));
    conversation->turns.push_back({.start = now, .input_len = 1, .output_len = 1});
    const int agent = turn == 0 ? 0 : draw(static_cast<int>(steps.size()) - 1);
    steps[agent].push_back({.start = now, .end = now + RecordedTime(draw(6)), .target = turn});
  }
  conversation->agents.resize(steps.size());
  for (int agent = 1; agent < std::ssize(steps); ++agent) {
    const RecordedTime fork = steps[agent].empty() ? now : steps[agent].front().start / 2;
    RecordedTime end = fork;
    for (const Step& step : steps[agent]) end = std::max(end, step.end);
    steps[0].push_back({.start = fork, .end = end, .target = agent, .is_subagent = true});
    conversation->agents[agent] = make_agent(steps[agent], fork);
  }
  conversation->agents[0] = make_agent(steps[0], RecordedTime(0));
  return conversation;
}

/// When each turn is sent to a server that is as fast as the recorded one.
std::multimap<int, RecordedTime> play(Playback playback) {
  struct Event {
    Playback::Cue cue;
    bool is_end = false;
  };
  std::multimap<RecordedTime, Event> events;
  std::multimap<int, RecordedTime> sent;
  for (RecordedTime now(0); !playback.has_ended();) {
    for (const auto& cue : playback.take_cues()) events.insert({now + cue.gap, {cue}});
    if (events.empty()) return {};
    now = events.begin()->first;
    const auto [cue, is_end] = events.extract(events.begin()).mapped();
    const Step& step = playback.step_of(cue);
    if (step.is_subagent) {
      playback.fork(cue);
    } else if (is_end) {
      playback.finish(cue);
    } else {
      sent.emplace(step.target, now);
      events.insert({now + step.end - step.start, {cue, true}});
    }
  }
  return sent;
}

TEST(Playback, RepeatsTheRecordedTimesOnAServerAsFastAsTheRecordedOne) {
  std::mt19937_64 random(0);
  for (int trial = 0; trial < 500; ++trial) {
    const auto conversation = tangle(random);
    std::multimap<int, RecordedTime> recorded;
    for (const Turn& turn : conversation->turns) recorded.emplace(recorded.size(), turn.start);
    ASSERT_EQ(play(Playback(conversation, 0)), recorded) << trial;
  }
}

TEST(Playback, SendsEachTurnAfterTheHistoryOnce) {
  std::mt19937_64 random(1);
  for (int trial = 0; trial < 500; ++trial) {
    const auto conversation = tangle(random);
    const std::vector<Turn>& turns = conversation->turns;
    const int first = trial % static_cast<int>(turns.size());
    std::vector<int> expected;
    for (int turn = 0; turn < std::ssize(turns); ++turn) {
      if (turns[turn].start >= turns[first].start) expected.push_back(turn);
    }
    std::vector<int> sent;
    const double share = (first + 0.5) / static_cast<double>(turns.size());
    for (const auto& [turn, time] : play(Playback(conversation, share))) sent.push_back(turn);
    ASSERT_EQ(sent, expected) << trial;
  }
}

TEST(Playback, WarmsUpWithWhatLaterTurnsShareAndNothingElse) {
  const auto conversation = std::make_shared<Conversation>();
  const auto add = [&](int input_len, int parent, int shared_len) {
    const RecordedTime start(conversation->turns.size());
    conversation->turns.push_back({start, input_len, 1, parent, shared_len});
  };
  add(100, -1, 0);
  add(200, 0, 100);
  add(50, -1, 0);  // A side request that nothing goes on from.
  add(80, 0, 30);
  add(300, 1, 200);
  add(90, 3, 80);
  add(70, 0, 60);
  add(400, 4, 300);
  conversation->agents.emplace_back();
  Playback playback(conversation, 0.5);
  EXPECT_THAT(playback.take_warm_ups(), ElementsAre(1, 3));
  EXPECT_THAT((std::vector{playback.send(5), playback.send(6), playback.send(7), playback.send(4)}),
              ElementsAre(80, 60, 200, 300));
}

TEST(StandIn, HasGapsWithThePublishedMedianAndTail) {
  std::mt19937_64 random(0);
  std::vector<double> gaps;
  while (gaps.size() < 20000) {
    const std::vector<Step> steps = draw_stand_in({}, random).agents.front().steps;
    for (std::size_t i = 1; i < steps.size(); ++i) gaps.push_back(seconds(steps[i].gap));
  }
  const Sample sample(gaps);
  EXPECT_NEAR(sample.median(), 3.84, 0.25);
  EXPECT_NEAR(sample.percentile(90), 57, 5);
}

}  // namespace
}  // namespace sailfin::bench
