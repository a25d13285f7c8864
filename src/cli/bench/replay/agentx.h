#pragma once

#include <filesystem>
#include <vector>

#include "cli/bench/replay/conversation.h"

namespace sailfin::bench {

/// Reads traces in AgentX's format (docs/benchmarks.md), from a file or from a folder's .json and
/// .jsonl files. A file holds a trace on each line, or one trace, or an array of them. Throws
/// Error, which names the place, for a bad trace and if there is none.
std::vector<Conversation> read_agentx(const std::filesystem::path& path);

}  // namespace sailfin::bench
