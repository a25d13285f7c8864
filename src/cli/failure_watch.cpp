#include "cli/failure_watch.h"

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <optional>
#include <stop_token>

#include "core/log.h"
#include "core/log_format.h"
#include "core/patience.h"
#include "core/worker_thread.h"

namespace sailfin {
namespace {

constexpr std::chrono::milliseconds kPeriod(500);
/// For clients to get their errors, and probes a failed /health.
constexpr std::chrono::seconds kGrace(2);
constexpr std::chrono::milliseconds kIdlePeriod(5);
/// Freeing a large model, or waiting for a grammar, takes longer than a step.
constexpr std::chrono::duration<double> kLeastExitTime(30);

}  // namespace

void exit_for_failure(const std::string& reason) {
  log_last_error(reason);
  std::_Exit(EXIT_FAILURE);
}

std::jthread start_failure_watch(const Engine& engine) {
  return std::jthread([&engine](const std::stop_token& stop) {
    while (!stop.stop_requested()) {
      sleep_unless_stopped(stop, kPeriod);
      const std::optional<std::string> failure = engine.failure();
      if (!failure) continue;
      log_error("Exiting in {} s, because {}", kGrace.count(), *failure);
      sleep_unless_stopped(stop, kGrace);
      exit_for_failure(*failure);
    }
  });
}

void watch_exit(const Engine& engine, std::chrono::duration<double> patience) {
  // The engine's own watchdog bounds this wait.
  for (bool is_idle = false; !is_idle; std::this_thread::sleep_for(kIdlePeriod)) {
    const EngineStats stats = engine.stats();
    is_idle = stats.running + stats.waiting == 0;
    if (const std::optional<std::string> failure = engine.failure()) exit_for_failure(*failure);
  }
  std::thread([time = std::max(patience, kLeastExitTime)] {
    for (Patience left(std::chrono::ceil<std::chrono::milliseconds>(time)); !left.is_spent();) {
      std::this_thread::sleep_for(left.nap());
    }
    exit_for_failure(fmt::format("the engine has not stopped after {} s", time.count()));
  }).detach();
}

}  // namespace sailfin
