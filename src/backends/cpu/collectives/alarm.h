#pragma once

#include <functional>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

namespace sailfin::cpu {

/// Fails all of a mesh's ranks on this node at once, and for good. Any thread may use it.
class Alarm {
 public:
  /// `wake` ends some waits, now and later, and must not use the alarm.
  void add_listener(std::function<void()> wake);
  /// Only the first reason is kept.
  void raise(const std::string& reason);
  /// Throws Error with the reason, if there is one.
  void check() const;

 private:
  mutable std::mutex mutex_;
  std::optional<std::string> reason_;
  std::vector<std::function<void()>> listeners_;
};

}  // namespace sailfin::cpu
