#pragma once

namespace sailfin::binding {

/// Marks work that cannot be interrupted, such as loading, and that Python may stop waiting for.
class SlowWork {
 public:
  SlowWork();
  ~SlowWork();
  SlowWork(const SlowWork&) = delete;
  SlowWork& operator=(const SlowWork&) = delete;
};

/// For when the process has begun to exit. If slow work is still under way once Python has shut
/// down, the exit keeps its status but skips the static destructors, which would crash that work.
void guard_slow_work_at_exit();

}  // namespace sailfin::binding
