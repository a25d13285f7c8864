#include "chat/syntax/parameter_call.h"

#include <optional>
#include <set>
#include <utility>

#include "chat/syntax/argument_types.h"
#include "text/reply/scanning.h"

namespace sailfin {
namespace {

constexpr std::string_view kParameterEnd = "</parameter>";
/// Longer text is no run of tags. It bounds the work for each byte.
constexpr std::size_t kMostTagBytes = 512;

Match take_tag(std::string_view& text, std::string_view tag) {
  if (consume(text, tag)) return Match::kYes;
  return may_become(text, tag) ? Match::kSoFar : Match::kNo;
}

std::string value_as_json(std::string_view text, const ArgumentTypes& types) {
  if (types.lists(text)) return json_string(text);
  std::string_view json = trimmed(text);
  if (types.lists(json)) return json_string(json);
  json = with_json_words(json);
  if (json.empty() && !types.names("string")) {
    if (types.names("array")) return "[]";
    if (types.names("object")) return "{}";
  }
  return types.is_typed(json) ? std::string(json) : json_string(text);
}

class ParameterCall final : public CallReader {
 public:
  ParameterCall(const ParameterSyntax& syntax, const Tools& tools)
      : syntax_(syntax), tools_(tools) {}

  Status push(char byte) override {
    tags_ += byte;
    return name.empty() ? read_head() : read_value();
  }

  /// A value that was closed needs no more.
  void finish() override {
    const std::string_view tags = without_leading_spaces(tags_);
    if (!tags.starts_with(kParameterEnd) && !tags.starts_with(syntax_.function_end)) return;
    end_value();
    arguments += '}';
  }

 private:
  /// Such as <function=NAME>.
  Match take_named_tag(std::string_view& text, std::string_view start,
                       std::string_view& name) const {
    if (const Match match = take_tag(text, start); match != Match::kYes) return match;
    const std::size_t end = text.find_first_of("<>\n");
    if (end == std::string_view::npos) return Match::kSoFar;
    if (text[end] != '>') return Match::kNo;
    name = text.substr(0, end);
    if (syntax_.quotes_names && name.size() > 1 && name.front() == name.back() &&
        (name.front() == '"' || name.front() == '\'')) {
      name = name.substr(1, name.size() - 2);
    }
    text.remove_prefix(end + 1);
    return name.empty() ? Match::kNo : Match::kYes;
  }

  /// The start of a parameter, which sets `key`, or the end of the call.
  Match take_next_tag(std::string_view text, std::string_view& key) const {
    text = without_leading_spaces(text);
    for (const std::string_view end : {syntax_.function_end, syntax_.close}) {
      if (const Match match = take_tag(text, end); match != Match::kNo) return match;
    }
    return take_named_tag(text, syntax_.parameter, key);
  }

  Status read_head() {
    std::string_view rest = tags_;
    std::string_view function;
    std::string_view key;
    Match match = take_named_tag(rest, syntax_.function, function);
    if (match == Match::kYes) match = take_next_tag(rest, key);
    if (match == Match::kNo || tags_.size() > kMostTagBytes) return Status::kBroken;
    if (match == Match::kSoFar) return Status::kReading;
    name = function;
    schema_.emplace(find_tool(tools_, name));
    arguments = "{";
    return go_on_with(key);
  }

  Status read_value() {
    for (; !tags_.empty(); tags_.erase(0, 1)) {
      std::string_view key;
      const Match match = tags_.size() > kMostTagBytes ? Match::kNo : match_end_of_value(key);
      if (match == Match::kSoFar) break;
      if (match == Match::kYes) {
        end_value();
        return go_on_with(key);
      }
      add_to_value(tags_[0]);
    }
    return Status::kReading;
  }

  /// A value may itself hold tags, so one counts only if what follows it fits too.
  Match match_end_of_value(std::string_view& key) const {
    std::string_view rest = tags_;
    const bool is_new_line = consume(rest, "\n");
    if (const Match match = take_tag(rest, kParameterEnd); match != Match::kNo) {
      if (match == Match::kSoFar) return match;
      return is_new_line && !syntax_.pads_values ? Match::kNo : take_next_tag(rest, key);
    }
    if (!is_new_line) return Match::kNo;
    if (const Match match = take_tag(rest, syntax_.function_end); match != Match::kNo) {
      rest = without_leading_spaces(rest);
      return match == Match::kYes ? take_tag(rest, syntax_.close) : match;
    }
    const Match match = take_named_tag(rest, syntax_.parameter, key);
    if (match != Match::kYes) return match;
    const bool is_awaited = !keys_.contains(key) && types_of_call().has_property(key);
    return is_awaited ? Match::kYes : Match::kNo;
  }

  /// With the parameter `key`, or without one to the end.
  Status go_on_with(std::string_view key) {
    if (key.empty()) {
      arguments += '}';
      return Status::kDone;
    }
    arguments += (keys_.empty() ? "" : ", ") + json_string(key) + ": ";
    keys_.emplace(key);
    types_.emplace(types_of_call().of_property(key));
    is_streaming_ = types_->is_any_string();
    if (is_streaming_) arguments += '"';
    is_at_start_ = true;
    tags_.clear();
    return Status::kReading;
  }

  void add_to_value(char byte) {
    if (std::exchange(is_at_start_, false) && syntax_.pads_values && byte == '\n') return;
    if (is_streaming_) {
      append_escaped(arguments, byte);
    } else {
      value_ += byte;
    }
  }

  void end_value() {
    arguments += is_streaming_ ? "\"" : value_as_json(std::exchange(value_, {}), *types_);
  }

  const ArgumentTypes& types_of_call() const { return schema_->types(); }

  const ParameterSyntax& syntax_;
  const Tools& tools_;
  /// The latest text, as long as it may be a run of tags.
  std::string tags_;
  std::optional<ToolSchema> schema_;
  std::set<std::string, std::less<>> keys_;

  std::optional<ArgumentTypes> types_;
  /// A value whose type depends on its text is kept until its end.
  bool is_streaming_ = false;
  bool is_at_start_ = false;
  std::string value_;
};

}  // namespace

std::unique_ptr<CallReader> read_parameter_call(const ParameterSyntax& syntax, const Tools& tools) {
  return std::make_unique<ParameterCall>(syntax, tools);
}

}  // namespace sailfin
