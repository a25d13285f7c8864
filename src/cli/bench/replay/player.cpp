#include "cli/bench/replay/player.h"

#include <algorithm>
#include <utility>

#include "core/error.h"
#include "core/log.h"
#include "core/progress_bar.h"

namespace sailfin::bench {
namespace {

/// In seconds. It keeps the progress bar's clock moving.
constexpr double kLongestWait = 0.25;
/// AgentX's rule: the seconds for which a server may have no request at all.
constexpr double kLongestIdle = 10;
/// Enough to keep a server busy. More long prompts at once would only evict each other.
constexpr std::size_t kOpenWarmUps = 4;
/// A few, for the servers that compile their decode kernels on first use.
constexpr int kWarmUpOutputLen = 8;
/// A server that has gone would fail requests as fast as they can be written.
constexpr int kMostFailuresInARow = 50;

Clock::time_point in_seconds(double pause) {
  const std::chrono::duration<double> wait(std::clamp(pause, 0.0, kLongestWait));
  return Clock::now() + std::chrono::ceil<Clock::duration>(wait);
}

}  // namespace

Player::Player(Source source, int seats, const BodyWriter& writer)
    : source_(std::move(source)), writer_(writer) {
  for (int seat = 0; seat < seats; ++seat) seats_.push_back({source_(seat, 0)});
}

std::int64_t Player::warm_up(Caller& caller, bool shows_progress) {
  std::vector<std::pair<const LiveConversation*, int>> turns;
  for (Seat& seat : seats_) {
    for (const int turn : seat.live.playback.take_warm_ups()) turns.emplace_back(&seat.live, turn);
  }
  std::optional<ProgressBar> progress;
  if (shows_progress && !turns.empty()) progress.emplace("Warmed up with");
  std::size_t ended = 0;
  std::int64_t tokens = 0;
  std::string error;
  const auto on_end = [&](const RequestRecord& record) {
    ++ended;
    tokens += record.input_len;
    if (error.empty()) error = record.error;
  };
  for (std::size_t sent = 0; ended < turns.size();) {
    for (; sent < std::min(turns.size(), ended + kOpenWarmUps); ++sent) {
      const auto [live, turn] = turns[sent];
      const Conversation& conversation = live->playback.conversation();
      const int output_len = std::min(conversation.turns[turn].output_len, kWarmUpOutputLen);
      caller.send(writer_.write(conversation, turn, output_len, live->salt),
                  conversation.turns[turn].input_len, on_end);
    }
    caller.poll(in_seconds(kLongestWait));
    if (!error.empty()) fail("the warm-up failed: {}", error);
    if (progress) progress->show_requests(ended, turns.size());
  }
  return tokens;
}

PlayResult Player::play(Caller& caller, const Pace& pace, std::size_t request_count,
                        bool shows_progress) {
  std::optional<ProgressBar> progress;
  if (shows_progress) progress.emplace();
  pace_ = pace;
  start_ = Clock::now();
  for (int seat = 0; seat < std::ssize(seats_); ++seat) follow(seat);

  while (pace.duration ? elapsed() < *pace.duration : ended_ < request_count) {
    if (failures_in_a_row_ >= kMostFailuresInARow) {
      log_warning("Stopping early, since the last {} requests failed", failures_in_a_row_);
      break;
    }
    // One at a time, so that replies are read between the writing of long prompts.
    double pause = pace.duration || sent_.size() < request_count ? keep_next(caller) : kLongestWait;
    if (pace.duration) pause = std::min(pause, *pace.duration - elapsed());
    caller.poll(in_seconds(pause));
    if (!progress) continue;
    if (pace.duration) {
      progress->show(std::min(elapsed() / *pace.duration, 1.0), [&](double seconds) {
        return fmt::format("{} requests in {:.0f} of {:g} s", ended_, seconds, *pace.duration);
      });
    } else {
      progress->show_requests(ended_, request_count);
    }
  }
  caller.warn();
  return take_result();
}

void Player::follow(int seat) {
  auto& [live, round] = seats_[seat];
  if (live.playback.has_ended()) live = source_(seat, ++round);
  const double now = elapsed() + skipped_seconds_;
  for (const Playback::Cue& cue : live.playback.take_cues()) {
    const double gap = std::min(seconds(cue.gap), pace_.max_gap) * pace_.gap_scale;
    appointments_.push({now + gap, appointment_count_++, seat, cue});
  }
}

double Player::keep_next(Caller& caller) {
  if (appointments_.empty()) return kLongestWait;
  const Appointment next = appointments_.top();
  const double pause = next.time - (elapsed() + skipped_seconds_);
  if (pause > kLongestIdle && ended_ == sent_.size()) skipped_seconds_ += pause - kLongestIdle;
  if (pause > 0) return pause;
  appointments_.pop();
  keep(next, caller);
  return 0;
}

void Player::keep(const Appointment& appointment, Caller& caller) {
  auto& [playback, salt] = seats_[appointment.seat].live;
  const Step& step = playback.step_of(appointment.cue);
  if (step.is_subagent) {
    playback.fork(appointment.cue);
    return follow(appointment.seat);
  }
  const Turn& turn = playback.conversation().turns[step.target];
  const auto on_end = [this, appointment, index = sent_.size()](RequestRecord record) {
    failures_in_a_row_ = record.error.empty() ? 0 : failures_in_a_row_ + 1;
    sent_[index].record = std::move(record);
    ++ended_;
    seats_[appointment.seat].live.playback.finish(appointment.cue);
    follow(appointment.seat);
  };
  sent_.push_back({static_cast<double>(playback.send(step.target)) / turn.input_len});
  caller.send(writer_.write(playback.conversation(), step.target, turn.output_len, salt),
              turn.input_len, on_end);
}

PlayResult Player::take_result() {
  PlayResult result{.load = {start_, elapsed()}, .unfinished = sent_.size() - ended_};
  for (auto& [repeated_share, record] : sent_) {
    if (!record) continue;
    result.load.records.push_back(std::move(*record));
    result.repeated_shares.push_back(repeated_share);
  }
  return result;
}

}  // namespace sailfin::bench
