// <tool_call>
// <function=f>
// <parameter=key>
// value
// </parameter>
// </function>
// </tool_call>
// A string stands unquoted and anything else as JSON, so types come from the tool's schema. The
// models sometimes leave out <tool_call> or a closing tag.

#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include <optional>
#include <set>
#include <utility>

#include "chat/formats/formats.h"
#include "chat/syntax/argument_types.h"
#include "chat/syntax/structural_tags.h"
#include "core/json_text.h"
#include "text/reply/scanning.h"

namespace sailfin {
namespace {

constexpr std::string_view kOpen = "<tool_call>";
constexpr std::string_view kClose = "</tool_call>";
constexpr std::string_view kFunction = "<function=";
constexpr std::string_view kFunctionEnd = "</function>";
constexpr std::string_view kParameter = "<parameter=";
constexpr std::string_view kParameterEnd = "</parameter>";
/// Longer text is no run of tags. It bounds the work for each byte.
constexpr std::size_t kMostTagBytes = 512;

/// Whether text that may yet grow is a given run of tags.
enum class Match : std::uint8_t { kNo, kSoFar, kYes };

Match take_tag(std::string_view& text, std::string_view tag) {
  if (consume(text, tag)) return Match::kYes;
  return may_become(text, tag) ? Match::kSoFar : Match::kNo;
}

/// Such as <function=NAME>.
Match take_named_tag(std::string_view& text, std::string_view start, std::string_view& name) {
  if (const Match match = take_tag(text, start); match != Match::kYes) return match;
  const std::size_t end = text.find_first_of("<>\n");
  if (end == std::string_view::npos) return Match::kSoFar;
  if (end == 0 || text[end] != '>') return Match::kNo;
  name = text.substr(0, end);
  text.remove_prefix(end + 1);
  return Match::kYes;
}

/// The start of a parameter, which sets `key`, or the end of the call.
Match take_next_tag(std::string_view text, std::string_view& key) {
  text = without_leading_spaces(text);
  for (const std::string_view end : {kFunctionEnd, kClose}) {
    if (const Match match = take_tag(text, end); match != Match::kNo) return match;
  }
  return take_named_tag(text, kParameter, key);
}

std::string quoted(std::string_view text) { return to_text(Json(text)); }

std::string value_as_json(std::string_view text, const ArgumentTypes& types) {
  if (types.lists(text)) return quoted(text);
  std::string_view json = trimmed(text);
  if (types.lists(json)) return quoted(json);
  // The template prints these as Python does.
  if (json == "True") json = "true";
  if (json == "False") json = "false";
  if (json == "None") json = "null";
  if (json.empty() && !types.names("string")) {
    if (types.names("array")) return "[]";
    if (types.names("object")) return "{}";
  }
  return types.is_typed(json) ? std::string(json) : quoted(text);
}

class QwenCall final : public CallReader {
 public:
  explicit QwenCall(const Tools& tools) : tools_(tools) {}

  Status push(char byte) override {
    tags_ += byte;
    return name.empty() ? read_head() : read_value();
  }

  /// A value that was closed needs no more.
  void finish() override {
    const std::string_view tags = without_leading_spaces(tags_);
    if (!tags.starts_with(kParameterEnd) && !tags.starts_with(kFunctionEnd)) return;
    end_value();
    arguments += '}';
  }

 private:
  Status read_head() {
    std::string_view rest = tags_;
    std::string_view function;
    std::string_view key;
    Match match = take_named_tag(rest, kFunction, function);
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
      return match == Match::kYes ? take_next_tag(rest, key) : match;
    }
    if (!is_new_line) return Match::kNo;
    if (const Match match = take_tag(rest, kFunctionEnd); match != Match::kNo) {
      rest = without_leading_spaces(rest);
      return match == Match::kYes ? take_tag(rest, kClose) : match;
    }
    const Match match = take_named_tag(rest, kParameter, key);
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
    arguments += (keys_.empty() ? "" : ", ") + quoted(key) + ": ";
    keys_.emplace(key);
    types_.emplace(types_of_call().of_property(key));
    is_streaming_ = types_->is_any_string();
    if (is_streaming_) arguments += '"';
    is_at_start_ = true;
    tags_.clear();
    return Status::kReading;
  }

  void add_to_value(char byte) {
    if (std::exchange(is_at_start_, false) && byte == '\n') return;
    if (!is_streaming_) {
      value_ += byte;
    } else if (byte == '"' || byte == '\\' || static_cast<unsigned char>(byte) < ' ') {
      const std::string escaped = quoted({&byte, 1});
      arguments.append(escaped, 1, escaped.size() - 2);
    } else {
      arguments += byte;
    }
  }

  void end_value() {
    arguments += is_streaming_ ? "\"" : value_as_json(std::exchange(value_, {}), *types_);
  }

  const ArgumentTypes& types_of_call() const { return schema_->types(); }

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

std::unique_ptr<CallReader> reader_for(char /*first*/, const Tools& tools) {
  return std::make_unique<QwenCall>(tools);
}

Json function_between(std::string_view before, const ToolRule& rule, std::string_view after) {
  Json content = tags::arguments(rule, "qwen_xml");
  if (rule.follows_schema) content = tags::sequence({content, tags::optional(tags::text("\n"))});
  return tags::tag(fmt::format("{}{}{}>\n", before, kFunction, rule.tool->name), content,
                   fmt::format("{}{}", kFunctionEnd, after));
}

Json call(const ToolRule& rule) {
  return function_between("<tool_call>\n", rule, "\n</tool_call>");
}

Json bare_call(const ToolRule& rule) { return function_between("", rule, ""); }

Json calls(const CallRules& rules) { return tags::run(tags::each(rules, call), "\n", rules); }

Json text_with_calls(const CallRules& rules) {
  return tags::triggered({std::string(kFunction)}, tags::each(rules, bare_call));
}

}  // namespace

const CallFormat& qwen_xml_calls() {
  static const CallFormat kFormat = {.names = {"qwen3_coder", "qwen3_xml"},
                                     .sign = "<tool_call><function=probe><parameter=key>",
                                     .open = kOpen,
                                     .close = kClose,
                                     .bare_start = kFunction,
                                     .reader_for = reader_for,
                                     .calls = calls,
                                     .text_with_calls = text_with_calls};
  return kFormat;
}

}  // namespace sailfin
