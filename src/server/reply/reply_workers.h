#pragma once

#include <atomic>
#include <cstddef>
#include <functional>
#include <memory>

namespace sailfin {

/// What a server's large replies share: threads that write them, so that no I/O thread is kept from
/// its other connections, and a bound on their memory. Any thread may use it.
class ReplyWorkers {
 public:
  explicit ReplyWorkers(std::size_t most_bytes = std::size_t{4} << 30);
  /// Waits for all the work.
  ~ReplyWorkers();

  /// `work` must not throw.
  void post(std::function<void()> work);

  /// Notes that a reply which took `before` now takes `after`. False if all of them take too much.
  bool change_memory(std::size_t before, std::size_t after);
  std::size_t most_bytes() const { return most_bytes_; }

 private:
  struct Threads;

  const std::size_t most_bytes_;
  std::atomic<std::size_t> bytes_ = 0;
  std::unique_ptr<Threads> threads_;
};

}  // namespace sailfin
