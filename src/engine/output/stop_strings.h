#pragma once

#include <optional>
#include <string>

#include "sailfin/request.h"
#include "text/reply/reasoning_splitter.h"
#include "text/tokenizer/stop_matcher.h"

namespace sailfin {

/// A request's stop strings, applied to one reply. They pass over its reasoning, but for those that
/// hold one of its markers: such a one can only be meant to end the reasoning.
class StopStrings {
 public:
  /// Throws RequestError.
  explicit StopStrings(const SamplingParams& params);

  /// As StopMatcher::push. The last piece releases what was held back.
  StopMatcher::Result push(std::string text, bool may_stop, bool is_last);

 private:
  std::optional<StopMatcher> anywhere_;
  /// These two are set together.
  std::optional<StopMatcher> in_answer_;
  std::optional<ReasoningSplitter> splitter_;
};

}  // namespace sailfin
