#include "backends/cpu/collectives/alarm.h"

#include <utility>

#include "core/error.h"

namespace sailfin::cpu {

void Alarm::add_listener(std::function<void()> wake) {
  const std::lock_guard lock(mutex_);
  listeners_.push_back(std::move(wake));
}

void Alarm::raise(const std::string& reason) {
  const std::lock_guard lock(mutex_);
  if (reason_) return;
  reason_ = reason;
  for (const auto& wake : listeners_) wake();
}

void Alarm::check() const {
  const std::lock_guard lock(mutex_);
  if (reason_) fail("{}", *reason_);
}

}  // namespace sailfin::cpu
