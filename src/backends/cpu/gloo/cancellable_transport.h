#pragma once

// Gloo cannot end a collective from another thread: closing its sockets wakes no wait, and neither
// does an error that comes in the middle of a message. Only the wait of a buffer can be ended, and
// the collectives make their own buffers. So they are given a transport that keeps a list of them.

#include <gloo/transport/context.h>

#include <memory>
#include <mutex>
#include <vector>

namespace sailfin::cpu {

class Cancellation {
 public:
  /// Ends the waits of all buffers, and refuses new ones.
  void cancel();

  /// Throws Error after cancel().
  void add(gloo::transport::UnboundBuffer& buffer);
  void remove(gloo::transport::UnboundBuffer& buffer);

 private:
  std::mutex mutex_;
  bool is_cancelled_ = false;
  std::vector<gloo::transport::UnboundBuffer*> buffers_;
};

/// Acts as `transport`, but its waits throw Error once they are cancelled.
std::shared_ptr<gloo::transport::Context> cancellable_transport(
    std::shared_ptr<gloo::transport::Context> transport,
    std::shared_ptr<Cancellation> cancellation);

}  // namespace sailfin::cpu
