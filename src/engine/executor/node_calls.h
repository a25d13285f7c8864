#pragma once

#include <condition_variable>
#include <cstdint>
#include <functional>
#include <future>
#include <map>
#include <mutex>
#include <optional>
#include <stop_token>
#include <string>
#include <vector>

namespace sailfin {

/// Answers the first node on another one, with a thread for each call. What it throws, the caller
/// gets. The token says that the node is stopping.
using NodeService = std::function<std::string(const std::string& request, const std::stop_token&)>;

/// A request, or its answer.
struct NodeCall {
  std::int64_t id = 0;
  bool is_error = false;
  std::string bytes;
};

void members(NodeCall& call, auto& visit) { visit(call.id, call.is_error, call.bytes); }

/// The calls between nodes that are under way. Any thread may use it.
class NodeCalls {
 public:
  // For the first node.
  /// Gives the call its id. The future throws Error for an error, and once this is closed.
  std::future<std::string> open(NodeCall& call);
  void settle(const NodeCall& answer);
  void close(const std::string& reason);

  // For the others.
  void queue(NodeCall call);
  /// Returns when it is stopped, and the calls that it has begun have ended.
  void serve(const NodeService& service, const std::function<void(const NodeCall&)>& answer,
             const std::stop_token& stop);

 private:
  std::mutex mutex_;
  std::int64_t opened_ = 0;
  std::map<std::int64_t, std::promise<std::string>> open_;
  std::optional<std::string> closing_reason_;
  std::condition_variable_any has_calls_;
  std::vector<NodeCall> queued_;
};

}  // namespace sailfin
