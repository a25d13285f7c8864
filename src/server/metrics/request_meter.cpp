#include "server/metrics/request_meter.h"

#include <algorithm>
#include <utility>

#include "server/metrics/metrics.h"

namespace sailfin {
namespace {

double seconds(RequestMeter::Clock::duration duration) {
  return std::chrono::duration<double>(duration).count();
}

}  // namespace

RequestMeter::RequestMeter(std::shared_ptr<Metrics> metrics, Clock::time_point arrival,
                           const std::vector<Request>& requests)
    : metrics_(std::move(metrics)),
      arrival_(arrival),
      choices_per_prompt_(requests.front().sampling.n) {
  for (const Request& request : requests) {
    prompts_.push_back(
        {.length = std::ssize(request.prompt), .max_tokens = request.sampling.max_tokens});
  }
}

void RequestMeter::observe(const Output& output) {
  const RankMetrics& metrics = metrics_->of(output.dp_rank);
  if (output.finish_reason == FinishReason::kError) {
    ++prompts_[output.request].failed_choices;
    return metrics.failed.Increment();
  }

  const std::size_t index = output.request * choices_per_prompt_ + output.choice;
  if (index >= progress_.size()) progress_.resize(index + 1);
  Progress& progress = progress_[index];
  const Clock::time_point now = Clock::now();
  if (std::exchange(progress.has_begun, true)) {
    metrics.between_tokens.Observe(seconds(now - progress.last));
  } else {
    progress.first = now;
    metrics.first_token.Observe(seconds(now - arrival_));
    metrics.prompt_tokens.Increment(prompts_[output.request].length);
    metrics.cached_tokens.Increment(output.cached_tokens);
  }
  progress.last = now;
  progress.tokens += std::ssize(output.tokens);
  metrics.generated_tokens.Increment(output.tokens.size());
  if (output.finish_reason != FinishReason::kNone) count_end(output, progress);
}

void RequestMeter::count_end(const Output& output, const Progress& progress) {
  const RankMetrics& metrics = metrics_->of(output.dp_rank);
  (output.finish_reason == FinishReason::kStop ? metrics.stopped : metrics.reached_length)
      .Increment();
  const double decoding = seconds(progress.last - progress.first);
  metrics.latency.Observe(seconds(progress.last - arrival_));
  metrics.decode_time.Observe(decoding);
  if (progress.tokens > 1) metrics.token_time.Observe(decoding / (progress.tokens - 1));
  const Clock::time_point scheduled = std::max(output.scheduled_at, submission_);
  metrics.queue_time.Observe(seconds(scheduled - submission_));
  metrics.prefill_time.Observe(seconds(progress.first - scheduled));
  metrics.inference_time.Observe(seconds(progress.last - scheduled));

  PromptProgress& prompt = prompts_[output.request];
  metrics.prompt_length.Observe(prompt.length);
  metrics.reply_length.Observe(progress.tokens);
  metrics.preemptions.Observe(output.preemptions);
  if (prompt.max_tokens) metrics.max_tokens.Observe(*prompt.max_tokens);
  prompt.longest_reply = std::max(prompt.longest_reply, progress.tokens);
  if (++prompt.finished_choices == choices_per_prompt_) {
    metrics.longest_reply.Observe(prompt.longest_reply);
    metrics.choices.Observe(choices_per_prompt_);
  }
}

void RequestMeter::abort_the_rest(const Submission& submission) {
  int request = 0;
  for (const PromptProgress& prompt : prompts_) {
    metrics_->of(submission.dp_rank_of(request++))
        .aborted.Increment(choices_per_prompt_ - prompt.finished_choices - prompt.failed_choices);
  }
}

}  // namespace sailfin
