#pragma once

#include <condition_variable>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <thread>
#include <vector>

#include "engine/request/choice.h"
#include "engine/request/inbox.h"

namespace sailfin {

/// What a step did for one choice.
struct Update {
  std::shared_ptr<Choice> choice;
  std::optional<TokenId> token;
  FinishReason finish = FinishReason::kNone;
  int cached_tokens = 0;
  /// Its part of Report::scores: these for the prompt, then the token's if that was asked for.
  int first_score = 0;
  int prompt_scores = 0;
  /// With kError.
  std::shared_ptr<const Fault> fault;
};

struct Report {
  std::vector<Update> updates;
  std::vector<SampleResult> scores;
};

/// Detokenizes, matches stop strings and calls back, so that the step thread never waits for that.
class OutputThread {
 public:
  /// Both must outlive the thread. `tokenizer` may be null.
  OutputThread(const Tokenizer* tokenizer, Inbox& inbox);
  /// Delivers all that was posted.
  ~OutputThread();

  void post(Report report);

 private:
  void run();
  void deliver(const Update& update, const Report& report);
  std::optional<Output> build_output(const Update& update, const Report& report) const;
  void send(const Update& update, Output output);

  const Tokenizer* tokenizer_;
  Inbox& inbox_;
  std::mutex mutex_;
  std::condition_variable has_work_;
  std::vector<Report> reports_;
  bool is_stopping_ = false;
  std::thread thread_;
};

}  // namespace sailfin
