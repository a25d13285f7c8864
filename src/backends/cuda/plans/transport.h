#pragma once

// How the ranks of a group reach each other.

#include <cstdint>
#include <optional>
#include <string>

#include "ops/peer_use.h"

namespace sailfin::cuda {

/// What the probe found between a node's ranks of a group.
enum class PeerAccess : std::uint8_t {
  kWorks,
  /// The driver offers none.
  kAbsent,
  /// It offers access, and the data does not arrive.
  kBroken,
};

struct GroupFacts {
  int size = 0;
  PeerUse allowed = PeerUse::kAny;
  bool spans_nodes = false;
  /// Of this node's ranks, which may share them.
  int gpus = 1;
  PeerAccess access = PeerAccess::kWorks;
  /// Between each two of those GPUs.
  bool has_nvlink = false;
  bool is_deterministic = false;
  /// Its all-reduces are to be quantized.
  bool compresses = false;
};

struct Transport {
  /// Nothing chooses our own kernels over peer memory.
  std::optional<std::string> why_nccl;
  /// NCCL trusts the driver, and would wait for lost writes too.
  bool keeps_nccl_off_peers = false;
};

/// Throws Error if no transport gives what was asked for.
Transport choose_transport(const GroupFacts& facts, int most_peers);

}  // namespace sailfin::cuda
