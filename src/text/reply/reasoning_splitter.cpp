#include "text/reply/reasoning_splitter.h"

#include <algorithm>
#include <utility>

namespace sailfin {

ReasoningSplitter::ReasoningSplitter(Reasoning markers, bool is_open)
    : markers_(std::move(markers)), is_open_(is_open) {
  if (!markers_.has_channels) return;
  channels_.emplace(ChannelSplitter::Options());
  if (is_open) channels_->push(harmony::kAnalysis, /*is_last=*/false);
}

ReasoningSplitter::Parts ReasoningSplitter::push(std::string_view text, bool is_last) {
  if (channels_) return read_channels(text, is_last);
  Parts parts;
  pending_ += text;
  std::string_view rest = pending_;
  if (state_ == State::kStart) read_start(rest, is_last);
  if (state_ == State::kReasoning) read_reasoning(rest, is_last, parts.reasoning);
  if (state_ == State::kAfterReasoning) {
    rest = without_leading_spaces(rest);
    if (!rest.empty()) state_ = State::kAnswer;
  }
  parts.before_answer = pending_.substr(0, pending_.size() - rest.size());
  pending_.erase(0, parts.before_answer.size());
  if (state_ == State::kAnswer) parts.answer = std::exchange(pending_, {});
  return parts;
}

ReasoningSplitter::Parts ReasoningSplitter::read_channels(std::string_view text, bool is_last) {
  using Kind = ChannelSplitter::Piece::Kind;
  Parts parts;
  for (const auto& [kind, piece, header] : channels_->push(text, is_last)) {
    (is_over() ? parts.answer : parts.before_answer) += piece;
    if (kind == Kind::kBody && !is_over()) parts.reasoning += piece;
    if (kind == Kind::kHeader && !header.is_reasoning()) state_ = State::kAnswer;
  }
  return parts;
}

void ReasoningSplitter::read_start(std::string_view& text, bool is_last) {
  std::string_view solid = without_leading_spaces(text.substr(leading_spaces_));
  leading_spaces_ = text.size() - solid.size();
  if (!is_last && (may_become(solid, markers_.start) || may_become(solid, markers_.end))) return;
  // A model that does not want to reason may begin with the closing marker alone.
  if (!consume(solid, markers_.start) && !is_open_ && !solid.starts_with(markers_.end)) {
    state_ = State::kAnswer;
    return;
  }
  text = solid;
  trimmer_.meet_marker();
  state_ = State::kReasoning;
}

void ReasoningSplitter::read_reasoning(std::string_view& text, bool is_last,
                                       std::string& reasoning) {
  std::size_t size = size_before(text, markers_.end, is_last);
  for (const std::string& marker : markers_.answer_starts) {
    size = std::min(size, size_before(text, marker, is_last));
  }
  trimmer_.write(text.substr(0, size), reasoning);
  text.remove_prefix(size);
  const auto begins_text = [&](const std::string& marker) { return text.starts_with(marker); };
  if (consume(text, markers_.end)) {
    state_ = State::kAfterReasoning;
  } else if (std::ranges::any_of(markers_.answer_starts, begins_text)) {
    state_ = State::kAnswer;
  }
}

}  // namespace sailfin
