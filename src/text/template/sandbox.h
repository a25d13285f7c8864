#pragma once

#include <cstddef>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "sailfin/error.h"

namespace sailfin::jinja {

class Object;

inline constexpr std::size_t kMaxSteps = 50'000'000;

/// What each of the sandbox's limits throws.
class OverLimit : public Error {
 public:
  using Error::Error;
};

/// Bytes held against the memory limit of this thread's sandbox, if it has one.
class Reservation {
 public:
  Reservation() = default;
  explicit Reservation(std::size_t bytes) { grow(bytes); }
  Reservation(Reservation&& other) noexcept : bytes_(std::exchange(other.bytes_, 0)) {}
  Reservation& operator=(Reservation&&) = delete;
  ~Reservation() {
    if (bytes_ > 0) release();
  }

  void grow(std::size_t bytes);

 private:
  void release() const;

  std::size_t bytes_ = 0;
};

/// Meters one render of an untrusted template; each limit throws OverLimit. While it lives it is
/// the current sandbox of its thread, so every value is metered wherever it is made. Those values
/// must not outlive it.
class Sandbox {
 public:
  explicit Sandbox(std::size_t max_steps);
  ~Sandbox();
  Sandbox(const Sandbox&) = delete;
  Sandbox& operator=(const Sandbox&) = delete;

  static void spend_steps(std::size_t steps) {
    if (current == nullptr) return;
    current->steps_ += steps;
    if (current->steps_ > current->max_steps_) refuse_steps();
  }
  /// Pays for reading or writing that much memory.
  static void spend_bytes(std::size_t bytes) { spend_steps(bytes / kBytesPerStep); }
  /// Checks, before it is built, that `count` pieces of `bytes` each may form one value.
  static void check_size(std::size_t bytes, std::size_t count = 1);

  /// Keeps an object until the render ends. Objects can form cycles, which counted references
  /// would leak.
  static void keep(std::unique_ptr<Object> object);

  /// One step, and one level of recursion for as long as it lives.
  class Frame {
   public:
    Frame() {
      spend_steps(1);
      if (current->depth_ == kMaxDepth) refuse_depth();
      ++current->depth_;
    }
    ~Frame() { --current->depth_; }
    Frame(const Frame&) = delete;
    Frame& operator=(const Frame&) = delete;
  };

 private:
  friend class Reservation;

  static constexpr std::size_t kBytesPerStep = 128;
  // Lets a macro walk the deepest JSON that a request may hold.
  static constexpr int kMaxDepth = 1200;

  [[noreturn]] static void refuse_steps();
  [[noreturn]] static void refuse_depth();

  static inline constinit thread_local Sandbox* current = nullptr;

  std::size_t max_steps_;
  std::size_t steps_ = 0;
  std::size_t memory_ = 0;
  int depth_ = 0;
  std::vector<std::unique_ptr<Object>> objects_;
};

/// Text that grows within the sandbox's limits.
class TextBuilder {
 public:
  TextBuilder& operator<<(std::string_view piece);
  TextBuilder& operator<<(char byte) { return *this << std::string_view(&byte, 1); }
  std::string take() { return std::move(text_); }

 private:
  std::string text_;
  Reservation reservation_;
};

}  // namespace sailfin::jinja
