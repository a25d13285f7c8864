#pragma once

#include <atomic>
#include <cstddef>
#include <memory>
#include <mutex>
#include <optional>
#include <unordered_set>

#include "sailfin/engine.h"
#include "server/http/http.h"

namespace sailfin {

struct QueueLimits {
  /// Requests that have been let in and do not run.
  int requests = 16384;
  // These two bound the memory of a queue of large requests.
  int choices = 1 << 19;
  /// Of the bodies of all that have been let in, whose prompts are held until they end.
  std::size_t bytes = std::size_t{4} << 30;
};

/// Decides which requests may generate, and keeps track of them until they end.
/// Any thread may use it.
class Admission {
 public:
  /// The engine must outlive this, and this every response.
  Admission(const Engine& engine, QueueLimits limits) : engine_(engine), limits_(limits) {}

  /// Calls `handler`, or answers 503.
  std::unique_ptr<HttpResponse> handle(const HttpHandler& handler, const HttpRequest& request,
                                       const Wake& wake);
  /// From now on, new work is refused and health fails.
  void close();
  /// Ends with an error whatever has been let in.
  void cut_off();

 private:
  class Admitted;

  std::optional<ResponsePart> enter(Admitted& request);
  void leave(Admitted& request);

  const Engine& engine_;
  QueueLimits limits_;
  std::atomic<bool> is_closed_ = false;
  std::atomic<bool> is_cut_off_ = false;
  std::mutex mutex_;
  std::unordered_set<Admitted*> admitted_;
  std::size_t bytes_ = 0;
};

/// Puts `admission`, which must outlive the result, before `handler`.
HttpHandler with_admission(HttpHandler handler, Admission& admission);

}  // namespace sailfin
