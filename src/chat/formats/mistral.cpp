// [TOOL_CALLS][{"name": "f", "arguments": {"key": "value"}, "id": "abcdefghi"}]
// or in later models, for each call:
// [TOOL_CALLS]f[CALL_ID]abcdefghi[ARGS]{"key": "value"}
// Either may lack the id. A constraint allows both, and each model picks the one that it knows.

#include <nlohmann/json.hpp>

#include "chat/formats/formats.h"
#include "chat/syntax/json_call.h"
#include "chat/syntax/structural_tags.h"
#include "text/reply/scanning.h"

namespace sailfin {
namespace {

constexpr const char* kOpen = "[TOOL_CALLS]";

/// Reads the later syntax, in which [ARGS] may be missing too.
class NamedCall final : public CallReader {
 public:
  Status push(char byte) override {
    if (name.empty()) {
      if (byte != '{') {
        head_ += byte;
        return is_space(byte) ? Status::kBroken : Status::kReading;
      }
      name = head_.substr(0, head_.find('['));
      if (name.empty()) return Status::kBroken;
    }
    arguments += byte;
    return scanner_.ends_with(byte) ? Status::kDone : Status::kReading;
  }

 private:
  std::string head_;
  ValueScanner scanner_;
};

std::unique_ptr<CallReader> reader_for(char first, const Tools& /*tools*/) {
  if (first == '{') return read_json_call(/*needs_arguments=*/false);
  return std::make_unique<NamedCall>();
}

Json listed_call(const ToolRule& rule) {
  const Json id = tags::optional(tags::regex(R"(, "id": "[a-zA-Z0-9]{9}")"));
  return tags::tag(json_call_start(rule.tool->name, "arguments"),
                   tags::sequence({tags::arguments(rule), id}), "}");
}

Json list_of_calls(const CallRules& rules) {
  const Json calls = tags::run(tags::each(rules, listed_call), ", ", rules);
  return tags::tag(kOpen, tags::sequence({tags::regex(R"( ?\[)"), calls}), "]");
}

Json named_call(const ToolRule& rule) {
  const Json id = tags::regex(R"((\[CALL_ID\][a-zA-Z0-9]{9})?\[ARGS\])");
  return tags::tag(kOpen + rule.tool->name, tags::sequence({id, tags::arguments(rule)}), "");
}

Json calls(const CallRules& rules) {
  return tags::one_of({list_of_calls(rules), tags::run(tags::each(rules, named_call), "", rules)});
}

Json text_with_calls(const CallRules& rules) {
  std::vector<Json> ways = tags::each(rules, named_call);
  ways.push_back(list_of_calls(rules));
  return tags::triggered({kOpen}, ways);
}

}  // namespace

const CallFormat& mistral_calls() {
  static const CallFormat kFormat = {.names = {"mistral"},
                                     .sign = kOpen,
                                     .open = kOpen,
                                     .close = "]",
                                     .separators = "[,",
                                     .id_length = 9,
                                     .reader_for = reader_for,
                                     .calls = calls,
                                     .text_with_calls = text_with_calls};
  return kFormat;
}

}  // namespace sailfin
