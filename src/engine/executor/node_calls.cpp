#include "engine/executor/node_calls.h"

#include <exception>
#include <utility>

#include "core/error.h"
#include "core/task_set.h"

namespace sailfin {

std::future<std::string> NodeCalls::open(NodeCall& call) {
  const std::lock_guard lock(mutex_);
  if (closing_reason_) throw Error(*closing_reason_);
  call.id = opened_++;
  return open_[call.id].get_future();
}

void NodeCalls::settle(const NodeCall& answer) {
  const std::lock_guard lock(mutex_);
  auto entry = open_.extract(answer.id);
  if (entry.empty()) return;
  answer.is_error ? entry.mapped().set_exception(std::make_exception_ptr(Error(answer.bytes)))
                  : entry.mapped().set_value(answer.bytes);
}

void NodeCalls::close(const std::string& reason) {
  const std::lock_guard lock(mutex_);
  closing_reason_ = reason;
  for (auto& [id, promise] : std::exchange(open_, {})) {
    promise.set_exception(std::make_exception_ptr(Error(reason)));
  }
}

void NodeCalls::queue(NodeCall call) {
  const std::lock_guard lock(mutex_);
  queued_.push_back(std::move(call));
  has_calls_.notify_one();
}

void NodeCalls::serve(const NodeService& service,
                      const std::function<void(const NodeCall&)>& answer,
                      const std::stop_token& stop) {
  TaskSet tasks;
  const auto take = [&] {
    std::unique_lock lock(mutex_);
    has_calls_.wait(lock, stop, [this] { return !queued_.empty(); });
    return std::exchange(queued_, {});
  };
  const auto run = [&](const NodeCall& call) {
    try {
      answer({.id = call.id, .bytes = service(call.bytes, stop)});
    } catch (const std::exception& error) {
      answer({.id = call.id, .is_error = true, .bytes = error.what()});
    }
  };
  while (!stop.stop_requested()) {
    for (NodeCall& call : take()) {
      const std::int64_t id = call.id;
      try {
        tasks.start([run, own = std::move(call)] { run(own); });
      } catch (const std::exception& error) {
        answer({.id = id, .is_error = true, .bytes = error.what()});
      }
    }
  }
}

}  // namespace sailfin
