#include "cli/bench/load.h"

#include <algorithm>
#include <cmath>
#include <random>

#include "core/error.h"
#include "core/progress_bar.h"

namespace sailfin::bench {
namespace {

/// In seconds. It keeps the progress bar's clock moving.
constexpr double kLongestWait = 0.25;

}  // namespace

void check(const LoadOptions& options) {
  if (!(options.request_rate > 0)) {
    fail("--request-rate must be above 0, or inf, not {}", options.request_rate);
  }
  if (!(options.burstiness > 0)) fail("--burstiness must be above 0, not {}", options.burstiness);
}

std::vector<double> arrival_times(const LoadOptions& options, std::size_t count,
                                  std::int64_t seed) {
  std::mt19937_64 random(seed);
  // Its mean is 1. With a shape of 1 it is exponential, which makes a Poisson process.
  const auto draw_gap = [&, shape = options.burstiness] {
    return std::isinf(shape) ? 1 : std::gamma_distribution<double>(shape, 1 / shape)(random);
  };
  std::vector<double> times(count);
  for (std::size_t i = 1; i < count; ++i) {
    times[i] = times[i - 1] + draw_gap() / options.request_rate;
  }
  return times;
}

LoadResult run_load(LoadTarget& target, const LoadOptions& options, std::int64_t seed) {
  const std::size_t total = target.size();
  const std::vector<double> arrivals = arrival_times(options, total, seed);
  const std::size_t seats = options.max_concurrency ? *options.max_concurrency : total;
  std::optional<ProgressBar> progress;
  if (options.shows_progress) progress.emplace();

  const Clock::time_point start = Clock::now();
  std::size_t sent = 0;
  for (std::size_t ended = 0; ended < total;) {
    const Clock::time_point now = Clock::now();
    const double elapsed = seconds(now - start);
    const std::size_t seated = std::min(total, ended + seats);
    const std::size_t first = sent;
    while (sent < seated && arrivals[sent] <= elapsed) ++sent;
    if (sent > first) target.send(first, sent);

    const std::chrono::duration<double> pause(
        sent < seated ? std::min(arrivals[sent] - elapsed, kLongestWait) : kLongestWait);
    ended = target.wait(now + std::chrono::ceil<Clock::duration>(pause));
    if (progress) progress->show_requests(ended, total);
  }
  return {start, seconds(Clock::now() - start), target.take_records()};
}

}  // namespace sailfin::bench
