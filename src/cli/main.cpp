#include <cstdio>
#include <cstdlib>
#include <exception>

#include "cli/command_line.h"

int main(int argc, char** argv) {
  try {
    const std::vector commands = {
        sailfin::serve_command(),           sailfin::chat_command(),
        sailfin::run_batch_command(),       sailfin::inspect_command(),
        sailfin::bench_one_batch_command(), sailfin::bench_throughput_command(),
        sailfin::bench_serve_command(),     sailfin::eval_perplexity_command()};
    const sailfin::Command* command =
        sailfin::parse_command_line(commands, {argv + 1, argv + argc});
    return command == nullptr ? EXIT_SUCCESS : command->run();
  } catch (const std::exception& error) {
    std::fprintf(stderr, "sailfin: error: %s\n", error.what());
    return EXIT_FAILURE;
  }
}
