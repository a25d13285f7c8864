#include "text/reply/reasoning_splitter.h"

#include <utility>

namespace sailfin {

std::string ReasoningSplitter::push(std::string_view text, bool is_last, std::string& reasoning) {
  pending_ += text;
  std::string_view rest = pending_;
  if (state_ == State::kStart) read_start(rest, is_last);
  if (state_ == State::kReasoning) {
    trimmer_.write(take_until(rest, tags_.close, is_last), reasoning);
    if (consume(rest, tags_.close)) state_ = State::kAfterReasoning;
  }
  if (state_ == State::kAfterReasoning) {
    rest = without_leading_spaces(rest);
    if (!rest.empty()) state_ = State::kAnswer;
  }
  pending_.erase(0, pending_.size() - rest.size());
  return state_ == State::kAnswer ? std::exchange(pending_, {}) : std::string();
}

void ReasoningSplitter::read_start(std::string_view& text, bool is_last) {
  std::string_view solid = without_leading_spaces(text.substr(leading_spaces_));
  leading_spaces_ = text.size() - solid.size();
  if (!is_last && (may_become(solid, tags_.open) || may_become(solid, tags_.close))) return;
  // A model that does not want to reason may begin with the closing tag alone.
  if (!consume(solid, tags_.open) && !is_open_ && !solid.starts_with(tags_.close)) {
    state_ = State::kAnswer;
    return;
  }
  text = solid;
  trimmer_.meet_marker();
  state_ = State::kReasoning;
}

}  // namespace sailfin
