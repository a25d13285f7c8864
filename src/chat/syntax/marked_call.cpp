#include "chat/syntax/marked_call.h"

#include <nlohmann/json.hpp>

#include "chat/syntax/json_call.h"
#include "chat/syntax/structural_tags.h"
#include "text/reply/scanning.h"

namespace sailfin {
namespace {

class MarkedCall final : public CallReader {
 public:
  explicit MarkedCall(const MarkedCalls& marks) : marks_(marks) {}

  Status push(char byte) override {
    if (name.empty()) return read_head(byte);
    if (has_arguments_) return read_tail(byte);
    arguments += byte;
    has_arguments_ = scanner_.ends_with(byte);
    return Status::kReading;
  }

 private:
  Status read_head(char byte) {
    if (head_.size() < marks_.begin.size()) {
      head_ += byte;
      return marks_.begin.starts_with(head_) ? Status::kReading : Status::kBroken;
    }
    if (byte != '{') head_ += byte;
    std::string_view head = std::string_view(head_).substr(marks_.begin.size());
    const bool has_ended = head.ends_with(marks_.end);
    if (byte != '{' && !has_ended) return Status::kReading;
    if (has_ended) head.remove_suffix(marks_.end.size());
    name = trimmed(marks_.name_in(head));
    if (name.empty()) return Status::kBroken;
    if (!has_ended) return push(byte);
    arguments = "{}";
    return Status::kDone;
  }

  /// The arguments may end in a Markdown fence, and a model may go straight to the section's end.
  Status read_tail(char byte) {
    if (tail_.empty() && (is_space(byte) || byte == '`')) return Status::kReading;
    tail_ += byte;
    if (tail_ == marks_.end || tail_ == marks_.close) return Status::kDone;
    return may_become(tail_, marks_.end) || may_become(tail_, marks_.close) ? Status::kReading
                                                                            : Status::kBroken;
  }

  const MarkedCalls& marks_;
  std::string head_;
  ValueScanner scanner_;
  bool has_arguments_ = false;
  std::string tail_;
};

}  // namespace

std::unique_ptr<CallReader> MarkedCalls::reader() const {
  return std::make_unique<MarkedCall>(*this);
}

Json MarkedCalls::section(const std::vector<Json>& calls, std::string_view separator,
                          const CallRules& rules) const {
  return tags::tag(open, tags::run(calls, separator, rules), close);
}

Json MarkedCalls::text_with(const Json& section) const {
  return tags::triggered({std::string(open)}, {section});
}

}  // namespace sailfin
