#include "cli/commands/batch_run.h"

#include <algorithm>
#include <deque>
#include <map>
#include <utility>

#include "cli/terminal/interruption.h"
#include "cli/terminal/printable.h"
#include "core/log.h"
#include "core/progress_bar.h"
#include "ops/sampling.h"

namespace sailfin {
namespace {

using terminal::BatchInput;
using terminal::BatchOutput;

constexpr int kMostLoggedFaults = 10;

class BatchRun {
 public:
  BatchRun(terminal::LocalApi& api, BatchSettings settings, BatchInput& input, BatchOutput& output)
      : api_(api),
        seed_(settings.seed),
        input_(input),
        output_(output),
        widest_window_(settings.open_requests) {}

  int run() {
    ProgressBar progress;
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
      progress.show_requests(output_.records(), input_.size());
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

}  // namespace

int answer_batch(terminal::LocalApi& api, BatchSettings settings, BatchInput& input,
                 BatchOutput& output) {
  return BatchRun(api, settings, input, output).run();
}

}  // namespace sailfin
