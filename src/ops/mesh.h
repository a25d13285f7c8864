#pragma once

#include <chrono>
#include <cstdint>
#include <string>

#include "ops/compression.h"
#include "ops/device.h"
#include "ops/group.h"
#include "ops/peer_use.h"
#include "ops/step.h"

namespace sailfin {

/// Where hosts leave each other what they need to connect. Any thread may use it.
class Rendezvous {
 public:
  virtual ~Rendezvous() = default;

  virtual void set(const std::string& key, const std::string& value) = 0;
  /// Waits until some host has set the key. Throws Error if a host fails first.
  virtual std::string get(const std::string& key) = 0;
  /// The IP address at which the others reach this host.
  virtual std::string own_address() const = 0;
};

/// The ranks that step together. Those of a TP group divide the weights for the same tokens; DP
/// ranks have their own tokens, and meet at the experts. Rank r is in DP rank r / tp_size.
struct MeshOptions {
  int dp_size = 1;
  int tp_size = 1;
  /// This host's ranks are adjacent, and start here.
  int first_local_rank = 0;
  /// Null if all ranks are on this host. It must outlive the call that connects them.
  Rendezvous* rendezvous = nullptr;
  /// Starts the keys of this mesh.
  std::string name;

  /// The model's type. Activations have Planner::activation_type() of it.
  DType type = DType::kFloat32;
  /// Of one DP rank. Logits have at most `limits.sequences` rows.
  StepLimits limits;
  std::int64_t hidden = 0;
  std::int64_t vocab_size = 0;
  Compression compression;
  /// How long a collective waits for a rank before the mesh fails.
  std::chrono::milliseconds patience = std::chrono::minutes(5);
  PeerUse peer_use = PeerUse::kAny;

  int ranks() const { return dp_size * tp_size; }
};

/// One rank's place among those that step together. It must not outlive its device, and goes only
/// when no rank has work queued and its graphs are gone.
class Mesh {
 public:
  virtual ~Mesh() = default;

  // Each is null if it would have one rank. The second joins the same TP rank of every DP rank.
  virtual Group* tp_group() = 0;
  virtual Group* dp_group() = 0;
  /// For the log, such as "peer memory" or "NCCL".
  virtual std::string transport() const = 0;

  /// Stream::replay for a graph with collectives. All ranks of the mesh call it.
  virtual void replay(Stream& stream, Graph& graph) = 0;

  /// Ends all waits of this host's ranks soon, now and later: calls throw Error, and queued work
  /// ends with wrong results. Any thread may call it, at any time.
  virtual void abort() = 0;
  /// Throws Error if a collective gave up, so that the results of finished work cannot be trusted.
  virtual void check() const = 0;
};

}  // namespace sailfin
