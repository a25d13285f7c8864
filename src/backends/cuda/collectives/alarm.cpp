#include "backends/cuda/collectives/alarm.h"

#include "backends/cuda/runtime.h"
#include "core/error.h"

namespace sailfin::cuda {

Alarm::Alarm(std::chrono::milliseconds patience)
    : patience(patience), memory_(allocate_pinned(sizeof(std::uint32_t))) {
  *flag() = 0;
}

void Alarm::raise(const std::string& reason) {
  const std::lock_guard lock(mutex_);
  if (is_raised()) return;
  reason_ = reason;
  std::atomic_ref(*flag()).store(1);
}

void Alarm::raise_for_timeout() { raise(""); }

void Alarm::check() const {
  if (!is_raised()) return;
  const std::lock_guard lock(mutex_);
  if (!reason_.empty()) throw Error(reason_);
  fail("a collective waited for {:g} s, and a rank did not come; it has hung or died",
       std::chrono::duration<double>(patience).count());
}

}  // namespace sailfin::cuda
