#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <stop_token>
#include <utility>

#include "sailfin/error.h"

namespace sailfin::grammar {

/// A constraint needs more than its limits allow. They count steps and not seconds, so it always
/// will, on any machine.
class TooCostly : public Error {
 public:
  using Error::Error;
};

/// Work has ended for a reason that will pass: it was cancelled, or others hold what it needs.
class Interrupted : public Error {
 public:
  using Error::Error;
};

/// What one compilation, or one mask, may still use.
struct Work {
  std::int64_t steps = 0;
  /// For all that its expressions hold, from earlier work too.
  std::size_t most_bytes = 0;
  std::stop_token stop;
  /// If set, it is called once, when fewer than `steps_when_long` are left.
  std::function<void()> on_long;
  std::int64_t steps_when_long = 0;

  void spend(std::size_t count) {
    steps -= static_cast<std::int64_t>(count);
    if (steps < 0) throw TooCostly("it takes too much work; simplify it");
    if (stop.stop_requested()) throw Interrupted("the request was cancelled");
    if (steps < steps_when_long && on_long) std::exchange(on_long, nullptr)();
  }
};

/// Counts the levels of a recursion for as long as it lives, so that no input overflows the stack.
class Nesting {
 public:
  static constexpr int kMostLevels = 1000;

  Nesting() {
    if (level == kMostLevels) throw TooCostly("it nests too deeply; simplify it");
    ++level;
  }
  ~Nesting() { --level; }
  Nesting(const Nesting&) = delete;
  Nesting& operator=(const Nesting&) = delete;

 private:
  static inline thread_local int level = 0;
};

}  // namespace sailfin::grammar
