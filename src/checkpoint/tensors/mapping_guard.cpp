#include "checkpoint/tensors/mapping_guard.h"

#include <sys/mman.h>

#include <algorithm>
#include <cerrno>
#include <csignal>
#include <functional>
#include <mutex>
#include <thread>
#include <vector>

namespace sailfin {
namespace {

/// A signal handler may not wait for a mutex. It may wait for this, since no thread that holds it
/// touches a mapping.
class SpinLock {
 public:
  void lock() {
    while (is_held_.test_and_set(std::memory_order_acquire)) std::this_thread::yield();
  }
  void unlock() { is_held_.clear(std::memory_order_release); }

 private:
  std::atomic_flag is_held_;
};

struct Guards {
  SpinLock lock;
  std::vector<MappingGuard*> all;
  /// Whether the handler is ours, or one that may pass signals on to ours.
  bool is_installed = false;
  struct sigaction previous = {};
};

/// Never destroyed, because a load may outlast main().
Guards& guards() {
  static auto* const kGuards = new Guards;
  return *kGuards;
}

bool mend(const siginfo_t& fault) {
  // Another code means a signal that a process sent, which has no address and can come any time.
  if (fault.si_code <= 0) return false;
  const std::lock_guard lock(guards().lock);
  return std::ranges::any_of(guards().all, [&](MappingGuard* guard) {
    return guard->fill_with_zeros(static_cast<const std::byte*>(fault.si_addr));
  });
}

void on_bus_error(int number, siginfo_t* fault, void* context) {
  const int saved_errno = errno;
  const bool is_mended = mend(*fault);
  errno = saved_errno;
  if (is_mended) return;
  const struct sigaction& previous = guards().previous;
  if (previous.sa_handler == SIG_DFL || previous.sa_handler == SIG_IGN) {
    sigaction(number, &previous, nullptr);
    raise(number);
  } else if ((previous.sa_flags & SA_SIGINFO) != 0) {
    previous.sa_sigaction(number, fault, context);
  } else {
    previous.sa_handler(number);
  }
}

}  // namespace

MappingGuard::MappingGuard(std::span<std::byte> mapping) : mapping_(mapping) {
  Guards& state = guards();
  const std::lock_guard lock(state.lock);
  state.all.push_back(this);
  if (state.is_installed) return;
  struct sigaction action = {};
  action.sa_sigaction = on_bus_error;
  action.sa_flags = SA_SIGINFO | SA_ONSTACK;
  state.is_installed = sigaction(SIGBUS, &action, &state.previous) == 0;
}

MappingGuard::~MappingGuard() {
  Guards& state = guards();
  const std::lock_guard lock(state.lock);
  std::erase(state.all, this);
  struct sigaction current = {};
  sigaction(SIGBUS, nullptr, &current);
  if (!state.all.empty() || current.sa_sigaction != on_bus_error) return;
  state.is_installed = sigaction(SIGBUS, &state.previous, nullptr) != 0;
}

// The whole mapping goes, so that one fault is the last.
bool MappingGuard::fill_with_zeros(const std::byte* address) {
  const std::less<const std::byte*> precedes;
  if (precedes(address, mapping_.data()) || !precedes(address, mapping_.data() + mapping_.size())) {
    return false;
  }
  if (has_lost_bytes_.exchange(true)) return true;
  has_lost_bytes_ = mmap(mapping_.data(), mapping_.size(), PROT_READ,
                         MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) != MAP_FAILED;
  return has_lost_bytes_;
}

}  // namespace sailfin
