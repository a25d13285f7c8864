#include <cerrno>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <exception>
#include <system_error>

#include "cli/commands/commands.h"
#include "cli/standard_streams.h"
#include "core/error.h"
#include "core/log_format.h"
#include "options/command_line.h"

int main(int argc, char** argv) {
  sailfin::reserve_standard_descriptors();
  // A write then fails as on a full disk: an error for results, and no harm if it was the log.
  for (const int signal : {SIGPIPE, SIGXFSZ}) std::signal(signal, SIG_IGN);
  try {
    const std::vector commands = {
        sailfin::serve_command(),           sailfin::chat_command(),
        sailfin::run_batch_command(),       sailfin::inspect_command(),
        sailfin::bench_one_batch_command(), sailfin::bench_throughput_command(),
        sailfin::bench_serve_command(),     sailfin::eval_perplexity_command()};
    const sailfin::Command* command =
        sailfin::parse_command_line(commands, {argv + 1, argv + argc});
    const int status = command == nullptr ? EXIT_SUCCESS : command->run();
    // A reader that has left, as `head` does, wanted no more.
    if (std::fflush(stdout) != 0 && errno != EPIPE) {
      sailfin::fail("cannot write the standard output: {}", std::generic_category().message(errno));
    }
    return status;
  } catch (const std::exception& error) {
    sailfin::log_last_error(error.what());
    return EXIT_FAILURE;
  }
}
