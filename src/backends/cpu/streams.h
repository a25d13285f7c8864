#pragma once

#include <functional>
#include <memory>

#include "backends/cpu/thread_pool.h"
#include "ops/device.h"

namespace sailfin::cpu {

class CpuStream : public Stream {
 public:
  /// Gets the threads that it may use.
  using Work = std::function<void(ThreadPool&)>;

  /// Runs the work after all that was queued before, which may be at once.
  virtual void queue(Work work) = 0;

  std::unique_ptr<Graph> capture(const std::function<void()>& work) final;
  void replay(Graph& graph) final;
};

/// Runs each call at once, on the caller's thread and the pool's.
std::unique_ptr<Stream> create_stream(ThreadPool& pool);
/// Has one thread of its own. After an exception it runs nothing more, and each wait throws that.
std::unique_ptr<Stream> create_side_stream();
std::unique_ptr<Event> create_event();

}  // namespace sailfin::cpu
