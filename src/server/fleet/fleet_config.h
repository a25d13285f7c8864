#pragma once

// The JSON flags with which a server joins a fleet, in vLLM's shapes (docs/fleet.md). The readers
// give nothing for a flag that is empty or asks for nothing, and throw Error.

#include <chrono>
#include <memory>
#include <optional>
#include <string>

namespace sailfin {

class UcxContext;

struct EventsConfig {
  std::string endpoint = "tcp://*:5557";
  /// Empty for no replay.
  std::string replay_endpoint;
  std::string topic;
  int buffer_steps = 10'000;
  int hwm = 100'000;
  /// As in EventFormat. It comes from the environment.
  bool has_short_hashes = true;
};

struct TransferConfig {
  bool offers = true;
  bool fetches = true;
  /// Where the other servers reach this node. It is numeric, and port 0 is a free one.
  std::string address;
  int port = 0;
  std::chrono::duration<double> lease{30};
  /// The most that one hand-over has between two nodes, each with a thread at both ends.
  int streams = 8;
  std::string secret;
  /// Null for plain TCP.
  std::shared_ptr<const UcxContext> ucx;
};

std::optional<EventsConfig> read_events_config(const std::string& text);

/// It also reads the secret and the address, and loads UCX: call it before any thread starts.
std::optional<TransferConfig> read_transfer_config(const std::string& text,
                                                   const std::string& secret_file);

/// Obeys --logging-config.
void configure_logging(const std::string& text);

}  // namespace sailfin
