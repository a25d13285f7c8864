#include "backends/cuda/load_gate.h"

#include <condition_variable>
#include <mutex>

namespace sailfin::cuda {
namespace {

struct Gate {
  std::mutex mutex;
  std::condition_variable changed;
  /// Those that wait count too, so that launches cannot starve them.
  int permits = 0;
  int launches = 0;
};

/// Never destroyed, because static objects may free memory after it would have been.
Gate& gate = *new Gate;

}  // namespace

LoadPermit::LoadPermit() {
  std::unique_lock lock(gate.mutex);
  ++gate.permits;
  gate.changed.wait(lock, [] { return gate.launches == 0; });
}

LoadPermit::~LoadPermit() {
  const std::lock_guard lock(gate.mutex);
  if (--gate.permits == 0) gate.changed.notify_all();
}

void announce_launches(int count) {
  std::unique_lock lock(gate.mutex);
  gate.changed.wait(lock, [] { return gate.permits == 0; });
  gate.launches += count;
}

void finish_launch() {
  const std::lock_guard lock(gate.mutex);
  if (--gate.launches == 0) gate.changed.notify_all();
}

}  // namespace sailfin::cuda
