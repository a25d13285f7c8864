#include "distributed/cluster.h"

#include <condition_variable>
#include <map>
#include <mutex>
#include <optional>
#include <thread>

#include <boost/asio/post.hpp>

#include "core/error.h"
#include "distributed/cluster_address.h"
#include "distributed/cluster_gathering.h"
#include "distributed/cluster_hello.h"

namespace sailfin {

namespace asio = boost::asio;

/// The public functions are for any thread, and the private ones for its own.
class Cluster::Network {
 public:
  Network(const ClusterOptions& options, ClusterHandlers handlers)
      : node_(options.node), nodes_(options.nodes), handlers_(std::move(handlers)) {
    gathering_ = Gathering::begin(io_, options,
                                  {.on_start = std::bind_front(&Network::on_start, this),
                                   .on_refusal = std::bind_front(&Network::publish_end, this),
                                   .on_frame = std::bind_front(&Network::on_frame, this),
                                   .on_loss = std::bind_front(&Network::on_loss, this)});
    thread_ = std::jthread([this] { run(); });
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [this] { return started_ || end_; });
    if (!started_) throw Error(*end_);
  }

  void leave() {
    asio::post(io_, [this] {
      if (node_ == 0) {
        end(FrameKind::kDismissal, "node 0 has left");
      } else {
        end(FrameKind::kFailure, fmt::format("node {} has left", node_));
      }
    });
    thread_.join();
  }

  void send(int node, std::string message) {
    if (node < 0 || node >= nodes_ || (node == 0) == (node_ == 0)) {
      sailfin::fail("node {} has no connection to node {}", node_, node);
    }
    if (message.size() > kMaxFrameBytes) {
      return fail(fmt::format("a message of {} bytes is over the limit of {}", message.size(),
                              kMaxFrameBytes));
    }
    post([this, node, message = std::move(message)]() mutable {
      links_.at(node)->send(FrameKind::kMessage, std::move(message));
    });
  }

  void fail(const std::string& reason) {
    post([this, reason] { fail_here(reason); });
  }

  void set(const std::string& key, const std::string& value) {
    post([this, entry = pack_values({{key, value}})] { spread_entry(entry, node_); });
  }

  std::string get(const std::string& key) {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return store_.contains(key) || end_; });
    if (!store_.contains(key)) throw Error(*end_);
    return store_.at(key);
  }

  std::string own_address() const { return own_address_.to_string(); }

 private:
  /// After the end nothing would run the task, or free what it holds.
  void post(std::function<void()> task) {
    const std::lock_guard lock(mutex_);
    if (!end_) asio::post(io_, std::move(task));
  }

  /// Returns when the cluster has ended and its last link has closed.
  void run() {
    while (!io_.stopped()) {
      try {
        io_.run();
      } catch (const std::exception& error) {
        fail_here(error.what());
      }
    }
  }

  void on_start(Links links) {
    links_ = std::move(links);
    own_address_ = unmapped(links_.begin()->second->local_address());
    // Followers on the leader's machine may come by loopback, which is of no use to the others.
    for (const auto& [node, link] : links_) {
      if (own_address_.is_loopback()) own_address_ = unmapped(link->local_address());
    }
    const std::lock_guard lock(mutex_);
    started_ = true;
    changed_.notify_all();
  }

  void on_frame(int node, FrameKind kind, std::string payload) {
    switch (kind) {
      case FrameKind::kHeartbeat:
        return;
      case FrameKind::kMessage:
        if (handlers_.on_message) handlers_.on_message(node, std::move(payload));
        return;
      case FrameKind::kEntry:
        return spread_entry(payload, node);
      case FrameKind::kFailure:
        return fail_everywhere(payload);
      case FrameKind::kDismissal:
        if (node != 0) break;
        end(FrameKind::kDismissal, "node 0 has left");
        if (handlers_.on_dismissal) handlers_.on_dismissal();
        return;
      default:
        break;
    }
    on_loss(node, "it broke the protocol");
  }

  void on_loss(int node, const std::string& cause) {
    fail_everywhere(fmt::format("node {} was lost: {}", node, cause));
  }

  /// The leader passes every entry on, so that each node has the whole store and `get` is local.
  void spread_entry(const std::string& entry, int source) {
    const std::optional<NamedValues> values = unpack_values(entry);
    if (!values) return on_loss(source, "it broke the protocol");
    for (const auto& [node, link] : links_) {
      if (node != source) link->send(FrameKind::kEntry, entry);
    }
    const std::lock_guard lock(mutex_);
    for (const auto& [key, value] : *values) store_[key] = value;
    changed_.notify_all();
  }

  void fail_here(const std::string& cause) {
    fail_everywhere(fmt::format("node {} failed: {}", node_, cause));
  }

  void fail_everywhere(const std::string& reason) {
    if (end(FrameKind::kFailure, reason) && started_ && handlers_.on_failure) {
      handlers_.on_failure(reason);
    }
  }

  /// False if it had already ended.
  bool end(FrameKind farewell, const std::string& reason) {
    if (end_) return false;
    gathering_->stop();
    for (const auto& [node, link] : links_) {
      link->send(farewell, reason);
      link->finish();
    }
    publish_end(reason);
    return true;
  }

  void publish_end(const std::string& reason) {
    const std::lock_guard lock(mutex_);
    end_ = reason;
    changed_.notify_all();
  }

  const int node_;
  const int nodes_;
  const ClusterHandlers handlers_;
  asio::io_context io_;
  std::unique_ptr<Gathering> gathering_;
  Links links_;
  asio::ip::address own_address_;

  // Only the network's thread writes these, so it reads them without the lock.
  std::mutex mutex_;
  std::condition_variable changed_;
  bool started_ = false;
  std::optional<std::string> end_;
  std::map<std::string, std::string> store_;

  std::jthread thread_;
};

Cluster::Cluster(const ClusterOptions& options, ClusterHandlers handlers)
    : network_(std::make_unique<Network>(options, std::move(handlers))) {}

// NOLINTNEXTLINE(bugprone-exception-escape): posting fails only without memory.
Cluster::~Cluster() { network_->leave(); }

void Cluster::send(int node, std::string message) { network_->send(node, std::move(message)); }

void Cluster::fail(const std::string& reason) { network_->fail(reason); }

void Cluster::set(const std::string& key, const std::string& value) { network_->set(key, value); }

std::string Cluster::get(const std::string& key) { return network_->get(key); }

std::string Cluster::own_address() const { return network_->own_address(); }

}  // namespace sailfin
