#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <queue>
#include <vector>

#include "cli/bench/caller.h"
#include "cli/bench/replay/body_writer.h"
#include "cli/bench/replay/playback.h"

namespace sailfin::bench {

struct LiveConversation {
  Playback playback;
  /// For BodyWriter.
  std::uint64_t salt = 0;
};

struct Pace {
  double gap_scale = 1;
  /// In seconds, before it is scaled.
  double max_gap = 300;
  /// If set, the run ends after so many seconds, and not after a number of requests.
  std::optional<double> duration;

  bool operator==(const Pace&) const = default;
};

struct PlayResult {
  /// The requests that ended, in the order of sending.
  LoadResult load;
  /// For each of them, the share of its prompt that was sent before.
  std::vector<double> repeated_shares;
  /// Those that were still open at the end.
  std::size_t unfinished = 0;
};

/// Keeps a number of conversations alive against a server. Each has a seat, which a new one takes
/// when it ends.
class Player {
 public:
  /// Gives a seat's first conversation, with a `round` of 0, and the later ones.
  using Source = std::function<LiveConversation(int seat, std::int64_t round)>;

  Player(Source source, int seats, const BodyWriter& writer);

  /// Sends the histories of the first conversations. Returns their tokens. Throws Error.
  std::int64_t warm_up(Caller& caller, bool shows_progress);
  /// To be called once. It leaves the open requests to the end of `caller`, which must not be
  /// polled again.
  PlayResult play(Caller& caller, const Pace& pace, std::size_t request_count, bool shows_progress);

 private:
  struct Seat {
    LiveConversation live;
    std::int64_t round = 0;
  };
  struct Appointment {
    /// On a clock that skips idle time.
    double time = 0;
    /// Keeps the order of those with one time.
    std::int64_t number = 0;
    int seat = 0;
    Playback::Cue cue;

    bool operator>(const Appointment& other) const {
      return std::pair(time, number) > std::pair(other.time, other.number);
    }
  };
  struct Sent {
    double repeated_share = 0;
    std::optional<RequestRecord> record;
  };

  double elapsed() const { return seconds(Clock::now() - start_); }
  /// Makes appointments for a seat's new cues.
  void follow(int seat);
  void keep(const Appointment& appointment, Caller& caller);
  /// Keeps one that is due, if there is one. Returns the seconds until the next.
  double keep_next(Caller& caller);
  PlayResult take_result();

  Source source_;
  const BodyWriter& writer_;
  std::vector<Seat> seats_;

  Pace pace_;
  Clock::time_point start_;
  double skipped_seconds_ = 0;
  std::priority_queue<Appointment, std::vector<Appointment>, std::greater<>> appointments_;
  std::int64_t appointment_count_ = 0;
  std::vector<Sent> sent_;
  std::size_t ended_ = 0;
  int failures_in_a_row_ = 0;
};

}  // namespace sailfin::bench
