#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <utility>

#include "core/error.h"

namespace sailfin::binding {

/// Objects by numbers that Python chooses. So it can remove one even if Ctrl-C has cost it the
/// reply that made it, and a call that is under way keeps its object alive.
template <typename Object>
class Handles {
 public:
  /// Never destroyed: at its exit, the child of a fork must not join its parent's threads.
  static Handles& all() {
    static auto* handles = new Handles;
    return *handles;
  }

  void add(std::int64_t handle, std::shared_ptr<Object> object) {
    const std::lock_guard lock(mutex_);
    objects_.emplace(handle, std::move(object));
  }

  std::shared_ptr<Object> at(std::int64_t handle) {
    const std::lock_guard lock(mutex_);
    const auto found = objects_.find(handle);
    if (found == objects_.end()) fail("this LLM has been closed");
    return found->second;
  }

  /// Null if there is none.
  std::shared_ptr<Object> remove(std::int64_t handle) {
    const std::lock_guard lock(mutex_);
    auto entry = objects_.extract(handle);
    return entry ? std::move(entry.mapped()) : nullptr;
  }

 private:
  std::mutex mutex_;
  std::map<std::int64_t, std::shared_ptr<Object>> objects_;
};

}  // namespace sailfin::binding
