// Between <｜tool▁calls▁begin｜> and <｜tool▁calls▁end｜>, V3.1 writes for each call:
// <｜tool▁call▁begin｜>f<｜tool▁sep｜>{"key": "value"}<｜tool▁call▁end｜>
// and V3 and R1:
// <｜tool▁call▁begin｜>function<｜tool▁sep｜>f
// ```json
// {"key": "value"}
// ```<｜tool▁call▁end｜>
// Either format reads both.

#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include "chat/formats/formats.h"
#include "chat/syntax/marked_call.h"
#include "chat/syntax/structural_tags.h"
#include "text/reply/scanning.h"

namespace sailfin {
namespace {

constexpr std::string_view kSeparator = "<｜tool▁sep｜>";

std::string_view name_in(std::string_view head) {
  const std::string_view before = take_until(head, kSeparator, /*is_last=*/true);
  if (!consume(head, kSeparator)) return {};
  const std::string_view after = trimmed(head.substr(0, head.find('`')));
  return after.empty() ? before : after;
}

constexpr MarkedCalls kMarks = {.open = "<｜tool▁calls▁begin｜>",
                                .close = "<｜tool▁calls▁end｜>",
                                .begin = "<｜tool▁call▁begin｜>",
                                .end = "<｜tool▁call▁end｜>",
                                .name_in = name_in};

/// What comes before a call's arguments, and after them.
template <bool kIsFenced>
std::pair<std::string, std::string> frame_of(std::string_view name) {
  if (!kIsFenced)
    return {fmt::format("{}{}{}", kMarks.begin, name, kSeparator), std::string(kMarks.end)};
  return {fmt::format("{}function{}{}\n```json\n", kMarks.begin, kSeparator, name),
          fmt::format("\n```{}", kMarks.end)};
}

template <bool kIsFenced>
Json calls(const CallRules& rules) {
  const auto call = [](const ToolRule& rule) {
    const auto [before, after] = frame_of<kIsFenced>(rule.tool->name);
    return tags::tag(before, tags::arguments(rule), after);
  };
  return kMarks.section(tags::each(rules, call), kIsFenced ? "\n" : "", rules);
}

/// The released templates write neither the tools nor how to call them.
template <bool kIsFenced>
CallFormat format_with(std::initializer_list<std::string_view> names, std::string_view sign) {
  static const std::string kInstruction = [] {
    const auto [before, after] = frame_of<kIsFenced>("NAME");
    return fmt::format(
        "To call functions, write exactly this, with the arguments as a JSON object. For several "
        "calls, repeat the inner part.\n{}{}ARGUMENTS{}{}",
        kMarks.open, before, after, kMarks.close);
  }();
  return {.names = names,
          .sign = sign,
          .instruction = kInstruction,
          .open = kMarks.open,
          .close = kMarks.close,
          .after_name = "{`",
          .reader_for = [](char /*first*/, const Tools& /*tools*/) { return kMarks.reader(); },
          .calls = calls<kIsFenced>,
          .text_with_calls =
              [](const CallRules& rules) { return kMarks.text_with(calls<kIsFenced>(rules)); }};
}

}  // namespace

const CallFormat& deepseek_v3_calls() {
  static const CallFormat kFormat =
      format_with<true>({"deepseek_v3", "deepseekv3"}, "<｜tool▁sep｜>probe```json");
  return kFormat;
}

const CallFormat& deepseek_v31_calls() {
  static const CallFormat kFormat = format_with<false>({"deepseek_v31", "deepseekv31"},
                                                       "<｜tool▁call▁begin｜>probe<｜tool▁sep｜>");
  return kFormat;
}

}  // namespace sailfin
