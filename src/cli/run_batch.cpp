#include <csignal>
#include <cstdlib>
#include <map>
#include <memory>
#include <utility>

#include "cli/bench/progress_bar.h"
#include "cli/command.h"
#include "cli/engine_flags.h"
#include "cli/local_server.h"
#include "cli/terminal/batch_output.h"
#include "cli/terminal/interruption.h"
#include "cli/terminal/printable.h"
#include "core/error.h"
#include "core/log.h"

namespace sailfin {
namespace {

using terminal::BatchInput;
using terminal::BatchOutput;

/// For each sequence that can run, one more waits, so that a step never lacks work.
constexpr std::size_t kRequestsPerSlot = 2;
constexpr int kMostLoggedFaults = 10;

struct BatchOptions {
  LocalServerOptions server;
  std::string input_file;
  std::string output_file;
};

class BatchRun {
 public:
  BatchRun(LocalServer& server, BatchInput& input, BatchOutput& output)
      : api_(server.api),
        input_(input),
        output_(output),
        window_(kRequestsPerSlot * server.engine.info().max_num_seqs *
                server.engine.info().ranks.size()) {}

  /// Returns the signal that stopped it, or zero.
  int run() {
    bench::ProgressBar progress(input_.size());
    bool has_more = true;
    while (has_more || !open_.empty()) {
      if (const int signal = terminal::take_interruption()) return signal;
      if (has_more && open_.size() < window_) {
        has_more = start_next();
      } else {
        for (const auto& [line, response] : api_.wait()) finish(line, response);
      }
      progress.show(output_.records());
    }
    return 0;
  }

 private:
  bool start_next() {
    std::optional<BatchInput::Item> item = input_.next();
    if (!item) return false;
    auto& [label, request] = *item;
    if (request.fault) {
      log_fault(label.line, *request.fault);
      output_.append(record_of(label, *request.fault), /*is_error=*/true);
    } else {
      api_.post(label.line, std::move(request.url), std::move(request.body));
      open_.emplace(label.line, label);
    }
    return true;
  }

  void finish(std::int64_t line, const ResponsePart& response) {
    const terminal::RecordLabel label = std::move(open_.extract(line).mapped());
    const bool is_error = response.status != HttpStatus::kOk;
    if (is_error) log_fault(line, terminal::fault_of(response));
    // The engine's fault is no result. Without a record, the next run tries again.
    if (response.status >= HttpStatus::kInternalError) return;
    output_.append(record_of(label, response), is_error);
  }

  void log_fault(std::int64_t line, const terminal::BatchFault& fault) {
    if (faults_++ >= kMostLoggedFaults) return;
    log_warning("Line {} of {}: {}", line, input_.path(), terminal::printable(fault.message));
  }

  terminal::LocalApi& api_;
  BatchInput& input_;
  BatchOutput& output_;
  std::size_t window_;
  /// By their line.
  std::map<std::int64_t, terminal::RecordLabel> open_;
  std::int64_t faults_ = 0;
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
  std::signal(SIGXFSZ, SIG_IGN);  // A limit on the file's size is then an error like a full disk.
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
    signal = BatchRun(server, input, output).run();
  }
  output.finish();
  log_info("{} answers {} of the {} requests, {} of them with an error", options.output_file,
           output.records(), input.size(), output.errors());
  if (output.records() == input.size()) return EXIT_SUCCESS;
  if (signal == 0) {
    fail("the engine failed on {} of the requests; the same command tries them again",
         input.size() - output.records());
  }
  log_info("Stopped. The same command goes on from here");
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
       "Where the results go. A run skips the requests that it answers already.",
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
