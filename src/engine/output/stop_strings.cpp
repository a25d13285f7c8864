#include "engine/output/stop_strings.h"

#include <utility>
#include <vector>

namespace sailfin {
namespace {

bool holds_marker(const std::string& stop, const Reasoning& reasoning) {
  return stop.find(reasoning.end) != std::string::npos ||
         (!reasoning.start.empty() && stop.find(reasoning.start) != std::string::npos);
}

StopMatcher::Result match(StopMatcher& matcher, std::string_view text, bool may_stop,
                          bool is_last) {
  StopMatcher::Result result = matcher.push(text, may_stop);
  if (is_last && !result.stop) result.text += matcher.finish();
  return result;
}

}  // namespace

StopStrings::StopStrings(const SamplingParams& params) {
  std::vector<std::string> anywhere;
  std::vector<std::string> in_answer;
  for (const std::string& stop : params.stop) {
    (!params.reasoning || holds_marker(stop, *params.reasoning) ? anywhere : in_answer)
        .push_back(stop);
  }
  if (!anywhere.empty()) anywhere_.emplace(anywhere, params.include_stop_str_in_output);
  if (in_answer.empty()) return;
  in_answer_.emplace(in_answer, params.include_stop_str_in_output);
  splitter_.emplace(*params.reasoning, /*is_open=*/params.reasoning->start.empty());
}

StopMatcher::Result StopStrings::push(std::string text, bool may_stop, bool is_last) {
  StopMatcher::Result result = anywhere_ ? match(*anywhere_, text, may_stop, is_last)
                                         : StopMatcher::Result{.text = std::move(text)};
  if (!in_answer_) return result;
  is_last = is_last || result.stop;
  const ReasoningSplitter::Parts parts = splitter_->push(result.text, is_last);
  StopMatcher::Result answer = match(*in_answer_, parts.answer, may_stop, is_last);
  return {parts.before_answer + answer.text, std::move(answer.stop ? answer.stop : result.stop)};
}

}  // namespace sailfin
