// With @ for the mark that precedes each tag:
// @<tool_call>
// @<invoke name="f">@<key>value@</key>@</invoke>
// @</tool_call>
// Objects nest, and arrays hold <item> elements. Values are not quoted, so their types come from
// the tool's schema.

#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include <map>
#include <optional>
#include <utility>

#include "chat/formats/formats.h"
#include "chat/syntax/argument_types.h"
#include "chat/syntax/structural_tags.h"
#include "text/reply/scanning.h"

namespace sailfin {
namespace {

constexpr std::string_view kMark = "]<]minimax[>[";
constexpr std::string_view kOpen = "]<]minimax[>[<tool_call>";
constexpr std::string_view kClose = "]<]minimax[>[</tool_call>";
constexpr std::string_view kInvoke = "]<]minimax[>[<invoke name=\"";
constexpr std::string_view kInvokeEnd = "]<]minimax[>[</invoke>";
constexpr int kMaxDepth = 64;

Json scalar_of(std::string_view text, const ArgumentTypes& types) {
  if (text.empty() && !types.names("string")) {
    if (types.names("array")) return Json::array();
    if (types.names("object")) return Json::object();
  }
  const std::string_view solid = trimmed(text);
  const bool is_typed = text.find_first_of("[{") == std::string_view::npos && types.is_typed(solid);
  return is_typed ? Json::parse(solid) : Json(text);
}

/// Reads what an element holds, and its closing tag. Gives nothing if that is malformed.
std::optional<Json> read_element(std::string_view& text, std::string_view tag,
                                 const ArgumentTypes& types, int depth) {
  std::optional<Json> container;
  // Json would scan the object for each new key.
  std::map<std::string_view, std::size_t> places;
  while (depth < kMaxDepth) {
    const std::string_view before = take_until(text, kMark, /*is_last=*/true);
    if (!consume(text, kMark) || !consume(text, "<")) break;
    std::string_view key = take_until(text, ">", /*is_last=*/true);
    if (!consume(text, ">")) break;
    if (consume(key, "/")) {
      if (key != tag) break;
      if (container) return container;
      return depth == 0 ? Json::object() : scalar_of(before, types);
    }
    if (!container) {
      const bool is_object = depth == 0 || (types.names("object") && !types.names("array"));
      container = key == "item" && !is_object ? Json::array() : Json::object();
    }
    std::optional<Json> value = read_element(
        text, key, container->is_array() ? types.of_item() : types.of_property(key), depth + 1);
    if (!value) break;
    if (container->is_array()) {
      container->push_back(std::move(*value));
      continue;
    }
    auto& members = container->get_ref<Json::object_t&>();
    const auto [place, is_new] = places.try_emplace(key, members.size());
    if (is_new) members.emplace_back(key, nullptr);
    std::next(members.begin(), place->second)->second = std::move(*value);
  }
  return std::nullopt;
}

/// The call is known only at its end.
class MiniMaxCall final : public CallReader {
 public:
  explicit MiniMaxCall(const Tools& tools) : tools_(tools) {}

  Status push(char byte) override {
    text_ += byte;
    std::string_view rest = text_;
    if (may_become(rest, kInvoke)) return Status::kReading;
    if (!consume(rest, kInvoke)) return Status::kBroken;
    if (!rest.ends_with(kInvokeEnd)) return Status::kReading;

    const std::string_view function = take_until(rest, "\">", /*is_last=*/true);
    if (function.empty() || !consume(rest, "\">")) return Status::kBroken;
    ToolSchema schema(find_tool(tools_, function));
    const std::optional<Json> value = read_element(rest, "invoke", schema.types(), 0);
    if (!value) return Status::kBroken;
    name = function;
    arguments = value->dump(-1, ' ', /*ensure_ascii=*/false, Json::error_handler_t::replace);
    return Status::kDone;
  }

 private:
  const Tools& tools_;
  std::string text_;
};

std::unique_ptr<CallReader> reader_for(char /*first*/, const Tools& tools) {
  return std::make_unique<MiniMaxCall>(tools);
}

Json call(const ToolRule& rule) {
  return tags::tag(fmt::format("{}{}\">", kInvoke, rule.tool->name),
                   tags::arguments(rule, "minimax_m3_xml"), fmt::format("{}\n", kInvokeEnd));
}

Json calls(const CallRules& rules) {
  return tags::tag(fmt::format("{}\n", kOpen), tags::run(tags::each(rules, call), "", rules),
                   kClose);
}

Json text_with_calls(const CallRules& rules) {
  return tags::triggered({std::string(kOpen)}, {calls(rules)});
}

}  // namespace

const CallFormat& minimax_m3_calls() {
  static const CallFormat kFormat = {.names = {"minimax_m3"},
                                     .sign = R"(]<]minimax[>[<invokename="probe">)",
                                     .open = kOpen,
                                     .close = kClose,
                                     .reader_for = reader_for,
                                     .calls = calls,
                                     .text_with_calls = text_with_calls};
  return kFormat;
}

const ReasoningFormat& minimax_m3_reasoning() {
  // Its template closes the reasoning of every earlier turn.
  static const ReasoningFormat kFormat = {.names = {"minimax_m3"},
                                          .open = "<mm:think>",
                                          .close = "</mm:think>",
                                          .sign = "</mm:think>",
                                          .mode_variable = "thinking_mode"};
  return kFormat;
}

}  // namespace sailfin
