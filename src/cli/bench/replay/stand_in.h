#pragma once

#include <optional>
#include <random>

#include "cli/bench/replay/conversation.h"

namespace sailfin::bench {

/// Each field is a flag (docs/flags.md).
struct StandInOptions {
  int start_len = 30000;
  std::optional<int> restart_len;
  /// Medians.
  int input_len = 860;
  int output_len = 444;

  bool operator==(const StandInOptions&) const = default;
};

/// With a `restart_len` that fits in `context_len`. Throws Error for lengths that cannot.
StandInOptions settle(StandInOptions options, int context_len);

/// A coding agent's conversation, with lengths and gaps that are fitted to AgentX's. The options
/// must be settled.
Conversation draw_stand_in(const StandInOptions& options, std::mt19937_64& random);

}  // namespace sailfin::bench
