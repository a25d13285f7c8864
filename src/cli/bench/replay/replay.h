#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "cli/bench/remote_server.h"
#include "cli/bench/replay/player.h"
#include "cli/bench/replay/stand_in.h"
#include "cli/bench/workload.h"

namespace sailfin::bench {

/// Each field is a flag (docs/flags.md).
struct ReplayOptions {
  int live_conversations = 8;
  double start_min_ratio = 0.25;
  double start_max_ratio = 0.75;
  Pace pace;
  StandInOptions stand_in;

  bool operator==(const ReplayOptions&) const = default;
};

struct ReplayTarget {
  RemoteServer& server;
  std::string endpoint;
  BodyOptions body;
  std::optional<int> max_model_len;
  const BodyWriter& writer;
};

/// The data sets `agent` and `agentx`: conversations whose turns wait for each other.
class Replay {
 public:
  /// Reads the traces. Throws Error for those and for bad options, before a server is called.
  Replay(ReplayOptions options, WorkloadOptions workload, std::int64_t seed);

  /// Warms the server's cache, and measures. Throws Error.
  Measurement run(const ReplayTarget& target) const;

 private:
  Player::Source make_source(int context_len) const;
  /// Those that fit, shuffled.
  std::vector<std::shared_ptr<const Conversation>> playable_traces(int context_len) const;

  ReplayOptions options_;
  WorkloadOptions workload_;
  std::int64_t seed_;
  std::vector<std::shared_ptr<const Conversation>> traces_;
};

}  // namespace sailfin::bench
