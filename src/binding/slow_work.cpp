#include "binding/slow_work.h"

#include <atomic>
#include <cstdio>
#include <cstdlib>

namespace sailfin::binding {
namespace {

std::atomic<int> under_way = 0;

void skip_destructors_if_busy(int status, void* /*argument*/) {
  if (under_way == 0) return;
  std::fflush(nullptr);
  std::_Exit(status);
}

}  // namespace

SlowWork::SlowWork() { ++under_way; }

SlowWork::~SlowWork() { --under_way; }

void guard_slow_work_at_exit() { on_exit(skip_destructors_if_busy, nullptr); }

}  // namespace sailfin::binding
