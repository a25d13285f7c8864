#include <csignal>
#include <cstdlib>
#include <memory>

#include "cli/commands/batch_run.h"
#include "cli/commands/commands.h"
#include "cli/commands/local_server.h"
#include "cli/standard_streams.h"
#include "cli/terminal/batch_output.h"
#include "cli/terminal/interruption.h"
#include "core/error.h"
#include "core/log.h"
#include "options/engine_flags.h"

namespace sailfin {
namespace {

using terminal::BatchInput;
using terminal::BatchOutput;

/// For each sequence that can run, one more waits, so that a step never lacks work.
constexpr std::size_t kRequestsPerSlot = 2;

struct BatchOptions {
  LocalServerOptions server;
  std::string input_file;
  std::string output_file;
};

void check_path(const char* flag, const std::string& path) {
  if (path.empty()) fail("{} is required (see `sailfin run-batch --help`)", flag);
  if (path.starts_with("http://") || path.starts_with("https://")) {
    fail("{} takes a file on this machine, not a URL", flag);
  }
}

int run_batch(const BatchOptions& options) {
  check_path("--input-file", options.input_file);
  check_path("--output-file", options.output_file);
  if ((options.output_file == "-" || options.output_file == "/dev/stdout") &&
      is_standard_output_lost()) {
    fail("the standard output is closed; name another --output-file");
  }
  BatchInput input(options.input_file);
  BatchOutput output(options.output_file, input, options.server.names().front());
  if (output.records() > 0) {
    log_info("{} already answers {} of the {} requests", options.output_file, output.records(),
             input.size());
  }
  int signal = 0;
  if (output.records() < input.size()) {
    LocalServer server(options.server);
    terminal::catch_interruptions({SIGINT, SIGTERM});
    const EngineInfo& info = server.engine.info();
    const BatchSettings settings = {
        .open_requests = kRequestsPerSlot * info.max_num_seqs * info.ranks.size(),
        .seed = options.server.engine.seed};
    signal = answer_batch(server.api, settings, input, output);
  }
  output.finish();
  log_info("{} answers {} of the {} requests, {} of them with an error", output.name(),
           output.records(), input.size(), output.errors());
  if (output.records() == input.size()) return EXIT_SUCCESS;
  if (signal == 0) {
    fail("the engine failed on {} of the requests; the same command tries them again",
         input.size() - output.records());
  }
  log_info("Stopped{}", output.can_resume() ? ". The same command goes on from here" : "");
  return terminal::exit_status_for(signal);
}

}  // namespace

Command run_batch_command() {
  const auto options = std::make_shared<BatchOptions>();
  std::vector<Flag> flags = {
      {"input-file",
       &options->input_file,
       "The requests, one on each line, in OpenAI's batch format.",
       {"-i"}},
      {"output-file",
       &options->output_file,
       "Where the results go; `-` is the standard output. A run skips the requests that a file "
       "answers already.",
       {"-o"}},
  };
  for (const auto& group : {chat_flags(options->server), request_flags(options->server)}) {
    flags.insert(flags.end(), group.begin(), group.end());
  }
  return {.name = "run-batch",
          .summary = "Answer a file of requests.",
          .flags = with_engine_flags(options->server.engine, flags),
          .run = [options] { return run_batch(*options); }};
}

}  // namespace sailfin
