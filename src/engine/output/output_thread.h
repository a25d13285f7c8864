#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "core/worker_thread.h"
#include "engine/request/choice.h"
#include "engine/request/inbox.h"

namespace sailfin {

/// What a step did for one choice.
struct Update {
  std::shared_ptr<Choice> choice;
  /// In Report::tokens.
  Range tokens;
  FinishReason finish = FinishReason::kNone;
  int cached_tokens = 0;
  int preemptions = 0;
  /// Its part of Report::scores: these for the prompt, then the tokens' if those were asked for.
  int first_score = 0;
  int prompt_scores = 0;
  /// Where the alternatives of those begin in Report::alternatives.
  std::size_t first_alternative = 0;
  /// With kError.
  std::shared_ptr<const Fault> fault;
};

struct Report {
  std::vector<Update> updates;
  std::vector<TokenId> tokens;
  std::vector<SampleResult> scores;
  std::vector<ScoredToken> alternatives;
};

/// Detokenizes, matches stop strings and calls back, so that the step thread never waits for that.
class OutputThread {
 public:
  /// Both must outlive the thread, which delivers all that was posted. `tokenizer` may be null.
  OutputThread(const Tokenizer* tokenizer, Inbox& inbox);

  void post(Report report);

 private:
  void deliver(const Update& update, const Report& report);
  std::optional<Output> build_output(const Update& update, const Report& report) const;
  void send(const Update& update, Output output);

  const Tokenizer* tokenizer_;
  Inbox& inbox_;
  WorkerThread thread_;
};

}  // namespace sailfin
