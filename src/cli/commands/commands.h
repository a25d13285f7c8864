#pragma once

#include "options/command.h"

namespace sailfin {

Command serve_command();
Command chat_command();
Command run_batch_command();
Command inspect_command();
Command bench_one_batch_command();
Command bench_throughput_command();
Command bench_serve_command();
Command eval_perplexity_command();

}  // namespace sailfin
