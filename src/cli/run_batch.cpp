#include <algorithm>
#include <csignal>
#include <cstdlib>
#include <deque>
#include <map>
#include <memory>
#include <utility>

#include "cli/bench/progress_bar.h"
#include "cli/command.h"
#include "cli/engine_flags.h"
#include "cli/local_server.h"
#include "cli/standard_streams.h"
#include "cli/terminal/batch_output.h"
#include "cli/terminal/interruption.h"
#include "cli/terminal/printable.h"
#include "core/error.h"
#include "core/log.h"
#include "ops/sampling.h"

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
  BatchRun(LocalServer& server, std::int64_t seed, BatchInput& input, BatchOutput& output)
      : api_(server.api),
        seed_(seed),
        input_(input),
        output_(output),
        widest_window_(kRequestsPerSlot * server.engine.info().max_num_seqs *
                       server.engine.info().ranks.size()) {}

  /// Returns the signal that stopped it, or zero.
  int run() {
    bench::ProgressBar progress(input_.size());
    bool has_more = true;
    while (has_more || !open_.empty() || !put_off_.empty()) {
      if (const int signal = terminal::take_interruption()) return signal;
      const bool has_room = open_.size() < window_;
      if (has_room && !put_off_.empty()) {
        start(std::move(put_off_.front()));
        put_off_.pop_front();
      } else if (has_room && has_more) {
        std::optional<BatchInput::Item> item = input_.next();
        has_more = item.has_value();
        if (item) start(std::move(*item));
      } else {
        for (const auto& [line, response] : api_.wait()) finish(line, response);
      }
      progress.show(output_.records());
    }
    return 0;
  }

 private:
  void start(BatchInput::Item item) {
    const auto& [label, request, digest] = item;
    const std::int64_t line = label.line;
    if (request.fault) {
      log_fault(line, *request.fault);
      return output_.append(record_of(label, *request.fault), /*is_error=*/true);
    }
    // Not from its place in the run, or a resumed run would repeat the first one's draws.
    api_.post(line, request.url, request.body, random_bits(seed_, digest));
    lone_line_ = open_.empty() && window_ == 1 ? line : 0;
    open_.emplace(line, std::move(item));
  }

  void finish(std::int64_t line, const ResponsePart& response) {
    BatchInput::Item item = std::move(open_.extract(line).mapped());
    // Only the other lines keep the server busy, so it is tried again beside fewer of them.
    if (response.status == HttpStatus::kUnavailable && line != lone_line_) {
      window_ = std::max<std::size_t>(open_.size(), 1);
      return put_off_.push_back(std::move(item));
    }
    window_ = std::min(window_ + 1, widest_window_);
    const bool is_error = response.status != HttpStatus::kOk;
    if (is_error) log_fault(line, terminal::fault_of(response));
    // The engine's fault is no result. Without a record, the next run tries again.
    if (response.status >= HttpStatus::kInternalError) return;
    output_.append(record_of(item.label, response), is_error);
  }

  void log_fault(std::int64_t line, const terminal::BatchFault& fault) {
    if (faults_++ >= kMostLoggedFaults) return;
    log_warning("Line {} of {}: {}", line, input_.path(), terminal::printable(fault.message));
  }

  terminal::LocalApi& api_;
  std::int64_t seed_;
  BatchInput& input_;
  BatchOutput& output_;
  std::size_t widest_window_;
  /// How many requests may be open.
  std::size_t window_ = widest_window_;
  /// By their line.
  std::map<std::int64_t, BatchInput::Item> open_;
  std::deque<BatchInput::Item> put_off_;
  /// The line that has the server to itself, or zero.
  std::int64_t lone_line_ = 0;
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
    signal = BatchRun(server, options.server.engine.seed, input, output).run();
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
