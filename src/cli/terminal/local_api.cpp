#include "cli/terminal/local_api.h"

#include <utility>

#include "cli/terminal/interruption.h"

namespace sailfin::terminal {

LocalApi::LocalApi(HttpHandler handler, std::function<void()> check_health)
    : handler_(std::move(handler)), check_health_(std::move(check_health)) {}

void LocalApi::post(Ticket ticket, std::string path, std::string body,
                    std::optional<std::uint64_t> default_seed) {
  responses_[ticket] = handler_({.method = "POST",
                                 .path = std::move(path),
                                 .body = std::move(body),
                                 .default_seed = default_seed},
                                [this, ticket] { wake(ticket); });
  wake(ticket);
}

std::vector<LocalApi::Arrival> LocalApi::wait() {
  std::vector<Ticket> woken;
  {
    std::unique_lock lock(mutex_);
    changed_.wait_for(lock, kInterruptionPeriod, [this] { return !woken_.empty(); });
    woken.swap(woken_);
  }
  check_health_();
  std::vector<Arrival> arrivals;
  for (const Ticket ticket : woken) {
    while (responses_.contains(ticket)) {
      std::optional<ResponsePart> part = responses_.at(ticket)->take();
      if (!part) break;
      if (part->is_last) responses_.erase(ticket);
      arrivals.push_back({ticket, std::move(*part)});
    }
  }
  return arrivals;
}

void LocalApi::wake(Ticket ticket) {
  const std::lock_guard lock(mutex_);
  woken_.push_back(ticket);
  changed_.notify_one();
}

}  // namespace sailfin::terminal
