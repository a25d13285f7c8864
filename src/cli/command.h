#pragma once

#include <functional>
#include <string>
#include <vector>

#include "cli/flag.h"

namespace sailfin {

struct Command {
  /// The command that this one stands under, such as "bench"; or empty.
  std::string group;
  std::string name;
  std::string summary;
  /// Their targets belong to `run`.
  std::vector<Flag> flags;
  /// Returns the exit status, or throws Error.
  std::function<int()> run;
};

Command serve_command();
Command chat_command();
Command run_batch_command();
Command inspect_command();
Command bench_one_batch_command();
Command bench_throughput_command();
Command bench_serve_command();
Command eval_perplexity_command();

}  // namespace sailfin
