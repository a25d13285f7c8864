#include "cli/bench/caller.h"

#include <fstream>
#include <memory>
#include <utility>

#include "cli/bench/reply_reader.h"
#include "core/log.h"

namespace sailfin::bench {
namespace {

/// Seconds that this thread has spent running or waiting for a core; zero if the kernel won't say.
double busy_seconds() {
  double running = 0;
  double waiting = 0;
  std::ifstream("/proc/thread-self/schedstat") >> running >> waiting;
  return (running + waiting) / std::nano::den;
}

/// A thread that seldom sleeps reads chunks late and in bunches, which looks like a slow server.
void warn_if_lagging(double busy, double elapsed) {
  constexpr double kShortestRun = 1;
  constexpr double kHighestShare = 0.8;
  if (elapsed < kShortestRun || busy / elapsed < kHighestShare) return;
  log_warning(
      "The load generator was busy or short of a core {:.0f}% of the time, which distorts the "
      "latencies; give it a core of its own",
      100 * busy / elapsed);
}

}  // namespace

Caller::Caller(HttpClient& client, std::string url, bool is_streamed)
    : client_(client), url_(std::move(url)), is_streamed_(is_streamed) {}

Caller::~Caller() { client_.cancel_all(); }

void Caller::send(std::string body, std::int64_t input_len,
                  std::function<void(RequestRecord)> on_end) {
  if (!start_) {
    busy_at_start_ = busy_seconds();
    start_ = Clock::now();
  }
  const auto reader = std::make_shared<ReplyReader>(
      RequestRecord{.sent = Clock::now(), .input_len = input_len}, is_streamed_);
  const auto on_data = [reader](std::string_view data) { reader->add(data, Clock::now()); };
  const auto on_outcome = [this, reader, on_end = std::move(on_end)](HttpOutcome outcome) {
    RequestRecord record = reader->finish(std::move(outcome.error), Clock::now());
    lacks_usage_ |= record.error.empty() && !reader->has_usage();
    on_end(std::move(record));
  };
  client_.start({url_, std::move(body), on_data, on_outcome});
}

void Caller::warn() const {
  if (lacks_usage_) log_warning("The server sent no usage, so each chunk counts as one token");
  if (start_) warn_if_lagging(busy_seconds() - busy_at_start_, seconds(Clock::now() - *start_));
}

}  // namespace sailfin::bench
