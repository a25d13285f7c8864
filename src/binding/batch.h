#pragma once

#include <memory>
#include <vector>

#include "sailfin/engine.h"

namespace sailfin::binding {

/// Requests that start together, and the outputs that Python has not yet fetched. The engine's
/// threads never run Python, so they never wait for its lock. Destroying it cancels the requests.
class Batch {
 public:
  struct News {
    /// At most one for each choice, with all that it has gained since its last.
    std::vector<Output> outputs;
    /// Generated so far, by all choices.
    std::int64_t tokens = 0;
  };

  /// Unless it streams, a choice has one output, at its end.
  explicit Batch(bool streams);

  void add(Request request);
  /// Throws as Engine::submit does.
  void start(Engine& engine);
  /// Ends a start() that is compiling a constraint on another thread.
  void interrupt() { stop_.request_stop(); }
  /// Waits for outputs, but only briefly, so that Python can attend to Ctrl-C.
  News poll();

 private:
  class Mailbox;

  std::vector<Request> requests_;
  std::shared_ptr<Mailbox> mailbox_;
  std::stop_source stop_;
  std::unique_ptr<Submission> submission_;
};

}  // namespace sailfin::binding
