#include "engine/output/output_thread.h"

#include <exception>
#include <span>
#include <utility>

#include "core/log.h"

namespace sailfin {
namespace {

Output error_output(const Fault& fault) {
  return {
      .finish_reason = FinishReason::kError, .error = fault.message, .error_field = fault.field};
}

/// Runs a caller's code, which may throw anything. Gives the message if it does.
template <typename Work>
std::optional<std::string> fault_of(const Work& work) {
  try {
    work();
    return std::nullopt;
  } catch (const std::exception& error) {
    return error.what();
  } catch (...) {
    return "the output callback threw an exception";
  }
}

}  // namespace

OutputThread::OutputThread(const Tokenizer* tokenizer, Inbox& inbox)
    : tokenizer_(tokenizer), inbox_(inbox) {}

void OutputThread::post(Report report) {
  if (report.updates.empty()) return;
  thread_.post([this, report = std::move(report)] {
    for (const Update& update : report.updates) deliver(update, report);
  });
}

void OutputThread::deliver(const Update& update, const Report& report) {
  // This drops the tokens that were sampled before a stop string or a cancellation was seen.
  if (update.choice->is_closed) return;
  const std::optional<std::string> fault = fault_of([&] {
    if (auto output = build_output(update, report)) send(update, std::move(*output));
  });
  if (!fault) return;
  log_error("An output could not be delivered: {}", *fault);
  if (!update.choice->is_closed) fault_of([&] { send(update, error_output({*fault})); });
}

std::optional<Output> OutputThread::build_output(const Update& update, const Report& report) const {
  if (update.finish == FinishReason::kError) return error_output(*update.fault);
  Choice& choice = *update.choice;
  if (!choice.builder)
    choice.builder = std::make_unique<OutputBuilder>(*choice.request, tokenizer_);

  const std::span scores = std::span(report.scores).subspan(update.first_score);
  const std::span alternatives = std::span(report.alternatives).subspan(update.first_alternative);
  choice.builder->add_prompt_scores(scores.first(update.prompt_scores), alternatives);
  const std::span tokens =
      std::span(report.tokens).subspan(update.tokens.first, update.tokens.count);
  if (tokens.empty() && update.finish == FinishReason::kNone) return std::nullopt;
  const bool has_scores = choice.request->sampling.top_logprobs >= 0;
  const std::size_t per_token = has_scores ? 1 + choice.request->logprob_tokens.size() : 0;
  return choice.builder->build(
      tokens, scores.subspan(update.prompt_scores, per_token * tokens.size()),
      alternatives.subspan(choice.request->alternatives_of(update.prompt_scores, 0)),
      update.finish);
}

void OutputThread::send(const Update& update, Output output) {
  Choice& choice = *update.choice;
  output.request = choice.request->index;
  output.choice = choice.index;
  output.cached_tokens = update.cached_tokens;
  output.preemptions = update.preemptions;
  output.scheduled_at = choice.scheduled_at;
  output.made_at = std::chrono::steady_clock::now();
  if (output.finish_reason != FinishReason::kNone) {
    choice.is_closed = true;
    choice.builder.reset();
    if (update.finish == FinishReason::kNone) inbox_.cancel({update.choice});
  }
  (*choice.request->on_output)(std::move(output));
}

}  // namespace sailfin
