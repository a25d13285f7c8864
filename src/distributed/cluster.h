#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "ops/mesh.h"

namespace sailfin {

struct ClusterOptions {
  int nodes = 1;
  /// Node 0 leads: it listens, and the others connect to it.
  int node = 0;
  std::string leader_address;
  int leader_port = 0;
  /// What all nodes must have in common, by the name that an error gives it.
  std::vector<std::pair<std::string, std::string>> fingerprint;
  /// Unless it is empty, the leader and each node prove to each other that they know it.
  std::string secret;

  /// How long nodes wait for each other to start.
  std::chrono::milliseconds start_patience = std::chrono::minutes(10);
  /// A node that is silent for this long has failed. Heartbeats come ten times as often.
  std::chrono::milliseconds silence_limit = std::chrono::seconds(10);
};

/// They are called on the cluster's thread, so they must not block, and possibly before its
/// constructor has returned. One that throws fails the cluster.
struct ClusterHandlers {
  /// In the order in which that node sent them.
  std::function<void(int node, std::string message)> on_message;
  /// At most one of these is called, once: a node has died, hung or failed, or the leader has
  /// left in good order.
  std::function<void(const std::string& reason)> on_failure;
  std::function<void()> on_dismissal;
};

/// The connections between the leader and each other node. Any thread may use it.
class Cluster final : public Rendezvous {
 public:
  /// Returns when all nodes have joined. Throws Error on all that came, naming the difference, if
  /// their fingerprints differ.
  Cluster(const ClusterOptions& options, ClusterHandlers handlers);
  /// Unless it has failed, the leader dismisses the others. To them, any other node that leaves
  /// has failed. No handler is called afterwards.
  ~Cluster() override;
  Cluster(const Cluster&) = delete;
  Cluster& operator=(const Cluster&) = delete;

  /// From the leader to any node, or from any node to the leader. It never blocks, and after a
  /// failure it does nothing.
  void send(int node, std::string message);
  /// Has `on_failure` called on every node, this one too.
  void fail(const std::string& reason);

  void set(const std::string& key, const std::string& value) override;
  std::string get(const std::string& key) override;
  std::string own_address() const override;

 private:
  class Network;
  std::unique_ptr<Network> network_;
};

}  // namespace sailfin
