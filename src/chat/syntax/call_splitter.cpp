#include "chat/syntax/call_splitter.h"

#include <array>
#include <utility>

namespace sailfin {

using Kind = ChatEvent::Kind;

CallSplitter::CallSplitter(ReplyFormat format)
    : format_(std::move(format)), is_in_block_(format_.calls->may_begin_reply) {}

void CallSplitter::push(std::string_view text, bool is_last, ChatEvents& events) {
  pending_ += text;
  std::string_view rest = pending_;
  for (bool can_go_on = true; can_go_on && !rest.empty();) {
    if (call_) {
      read_call(rest, events);
    } else {
      can_go_on = is_in_block_ ? read_between_calls(rest, is_last, events)
                               : read_content(rest, is_last, events);
    }
  }
  pending_.erase(0, pending_.size() - rest.size());
  if (!is_last) return;
  if (is_announced_) {
    call_->finish();
    write_call(Kind::kArguments, call_->arguments, events);
  }
  leave_block(events);
  std::string spaces;
  trimmer_.flush(spaces);
  add_event(events, Kind::kContent, spaces);
}

bool CallSplitter::read_content(std::string_view& text, bool is_last, ChatEvents& events) {
  const CallFormat& calls = *format_.calls;
  const std::array<std::string_view, 2> markers = {calls.open, calls.bare_start};
  write_content(take_until_any(text, markers, is_last), events);
  if (has_content_ && format_.has_calls_or_content) write_content(std::exchange(text, {}), events);
  is_block_bare_ = !calls.bare_start.empty() && text.starts_with(calls.bare_start);
  is_in_block_ = is_block_bare_ || text.starts_with(calls.open);
  return is_in_block_;
}

bool CallSplitter::read_between_calls(std::string_view& text, bool is_last, ChatEvents& events) {
  const CallFormat& calls = *format_.calls;
  if (!is_last && (may_become(text, calls.open) || may_become(text, calls.close))) return false;
  if (consume(text, calls.open)) {
    doubtful_ += calls.open;
  } else if (consume(text, calls.close)) {
    doubtful_ = block_has_call_ ? "" : doubtful_.append(calls.close);
    leave_block(events);
  } else if (is_space(text[0]) || calls.separators.find(text[0]) != std::string_view::npos) {
    if (!block_has_call_) doubtful_ += text[0];
    text.remove_prefix(1);
  } else {
    call_ = calls.reader_for(text[0], *format_.tools);
  }
  return true;
}

void CallSplitter::read_call(std::string_view& text, ChatEvents& events) {
  const CallReader::Status status = call_->push(text[0]);
  const bool is_named = !call_->name.empty();
  // Without a marker, an answer can look like a call of some other tool.
  const bool is_lookalike = (format_.calls->may_begin_reply || is_block_bare_) && is_named &&
                            !is_announced_ && find_tool(*format_.tools, call_->name) == nullptr;
  if (status == CallReader::Status::kBroken || is_lookalike) return leave_block(events);
  if (!is_announced_) doubtful_ += text[0];
  text.remove_prefix(1);
  if (!is_named) return;

  if (!std::exchange(is_announced_, true)) {
    ++call_count_;
    write_call(Kind::kCall, call_->name, events);
    block_has_call_ = true;
    doubtful_.clear();
    trimmer_.meet_marker();
  }
  write_call(Kind::kArguments, call_->arguments, events);
  call_->arguments.clear();
  if (status == CallReader::Status::kDone) {
    call_.reset();
    is_announced_ = false;
  }
}

void CallSplitter::write_content(std::string_view text, ChatEvents& events) {
  std::string solid;
  trimmer_.write(text, solid);
  has_content_ = has_content_ || !solid.empty();
  add_event(events, Kind::kContent, solid);
}

void CallSplitter::write_call(Kind kind, std::string_view text, ChatEvents& events) const {
  if (call_count_ == 1 || format_.allows_parallel_calls) add_event(events, kind, text);
}

void CallSplitter::leave_block(ChatEvents& events) {
  write_content(std::exchange(doubtful_, {}), events);
  call_.reset();
  is_in_block_ = block_has_call_ = is_announced_ = false;
}

}  // namespace sailfin
