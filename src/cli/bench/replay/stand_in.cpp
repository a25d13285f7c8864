#include "cli/bench/replay/stand_in.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "core/error.h"

namespace sailfin::bench {
namespace {

constexpr int kRestartLen = 256000;
constexpr double kMedianGapSeconds = 3.84;
// Of the log-normal distributions.
constexpr double kInputSigma = 1.2;
constexpr double kOutputSigma = 1.3;
constexpr double kGapSigma = 2.1;

double draw(double median, double sigma, std::mt19937_64& random) {
  return median * std::lognormal_distribution<double>(0, sigma)(random);
}

int draw_length(int median, double sigma, std::mt19937_64& random) {
  return static_cast<int>(
      std::lround(std::clamp<double>(draw(median, sigma, random), 1, kLongestTurn)));
}

}  // namespace

StandInOptions settle(StandInOptions options, int context_len) {
  const int restart_len = options.restart_len.value_or(std::min(kRestartLen, context_len));
  if (restart_len > context_len) {
    fail("--agent-restart-len {} does not fit in the context, which has room for {} tokens",
         restart_len, context_len);
  }
  if (options.start_len >= restart_len) {
    fail("--agent-start-len {} must be below the {} tokens at which a conversation restarts",
         options.start_len, restart_len);
  }
  options.restart_len = restart_len;
  return options;
}

Conversation draw_stand_in(const StandInOptions& options, std::mt19937_64& random) {
  const int restart_len = options.restart_len.value_or(kRestartLen);
  Conversation conversation;
  std::vector<Step> steps;
  Turn turn{.input_len = options.start_len,
            .output_len = std::min(draw_length(options.output_len, kOutputSigma, random),
                                   restart_len - options.start_len)};
  while (turn.input_len + turn.output_len <= restart_len) {
    const int index = static_cast<int>(conversation.turns.size());
    conversation.turns.push_back(turn);
    steps.push_back({.start = turn.start, .end = turn.start, .target = index});

    const std::chrono::duration<double> gap(draw(kMedianGapSeconds, kGapSigma, random));
    turn.start += std::chrono::ceil<RecordedTime>(gap);
    turn.parent = index;
    turn.shared_len = turn.input_len;
    turn.input_len += turn.output_len + draw_length(options.input_len, kInputSigma, random);
    turn.output_len = draw_length(options.output_len, kOutputSigma, random);
  }
  conversation.agents.push_back(make_agent(std::move(steps), RecordedTime(0)));
  return conversation;
}

}  // namespace sailfin::bench
