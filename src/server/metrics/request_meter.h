#pragma once

#include <chrono>
#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "sailfin/output.h"

namespace sailfin {

class Metrics;
class Submission;

/// Adds the Outputs of one Engine::submit to the metrics, as they come.
class RequestMeter {
 public:
  using Clock = std::chrono::steady_clock;

  RequestMeter(std::shared_ptr<Metrics> metrics, Clock::time_point arrival,
               const std::vector<Request>& requests);

  void observe(const Output& output);
  /// Counts the choices that have not finished as aborted.
  void abort_the_rest(const Submission& submission);

 private:
  struct Progress {
    Clock::time_point first;
    Clock::time_point last;
    std::int64_t tokens = 0;
    bool has_begun = false;
  };

  struct PromptProgress {
    std::int64_t length = 0;
    std::optional<std::int64_t> max_tokens;
    std::int64_t finished_choices = 0;
    std::int64_t failed_choices = 0;
    std::int64_t longest_reply = 0;
  };

  void count_end(const Output& output, const Progress& progress);

  std::shared_ptr<Metrics> metrics_;
  Clock::time_point arrival_;
  /// The meter is made just before its requests are submitted.
  Clock::time_point submission_ = Clock::now();
  std::vector<PromptProgress> prompts_;
  std::int64_t choices_per_prompt_;
  /// Grows with the Outputs, because the number of choices is unchecked at first.
  std::vector<Progress> progress_;
};

}  // namespace sailfin
