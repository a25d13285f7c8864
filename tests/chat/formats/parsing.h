#pragma once

#include <gtest/gtest.h>
#include <nlohmann/json.hpp>

#include <string>
#include <vector>

#include "chat/formats/formats.h"
#include "chat/syntax/reply_parser.h"

namespace sailfin {

inline ReplyFormat with_calls(const CallFormat& calls) {
  static const Json kSchema = Json::parse(R"({"properties": {
      "maybe": {"anyOf": [{"type": "string"}, {"type": "null"}]}, "on": {"type": "boolean"},
      "zip": {"type": "string"}, "n": {"type": ["integer", "null"]}, "none": {"type": "array"},
      "size": {"enum": ["1", "2"]}, "box": {"$ref": "#/$defs/box"}},
      "$defs": {"box": {"type": "object", "anyOf": [{"$ref": "#/$defs/box"}], "properties": {
        "item": {"type": "array", "items": {"anyOf": [{"type": "string"}, {"type": "null"}]}}}}}})");
  const Tools tools = {{.name = "f", .parameters = &kSchema}, {.name = "g"}};
  return {.reasoning = calls.has_channels ? &harmony_reasoning() : &think_reasoning(),
          .calls = &calls,
          .tools = std::make_shared<Tools>(tools)};
}

/// "reasoning|content|name arguments|name arguments"
inline std::string parse_pieces(const ReplyFormat& format, const std::vector<std::string>& pieces) {
  ReplyParser parser(format);
  std::string reasoning;
  std::string content;
  std::string calls;
  for (std::size_t i = 0; i < pieces.size(); ++i) {
    for (const auto& [kind, text] : parser.push(pieces[i], i + 1 == pieces.size())) {
      if (kind == ChatEvent::Kind::kReasoning) reasoning += text;
      if (kind == ChatEvent::Kind::kContent) content += text;
      if (kind == ChatEvent::Kind::kCall) calls += "|" + text + " ";
      if (kind == ChatEvent::Kind::kArguments) calls += text;
    }
  }
  return reasoning + "|" + content + calls;
}

/// Also checks that no way of cutting the text changes the result.
inline std::string parse(const ReplyFormat& format, const std::string& text) {
  std::string whole = parse_pieces(format, {text});
  std::vector<std::string> bytes;
  for (std::size_t cut = 0; cut <= text.size(); ++cut) {
    EXPECT_EQ(parse_pieces(format, {text.substr(0, cut), text.substr(cut)}), whole) << cut;
    bytes.push_back(text.substr(cut, 1));
  }
  EXPECT_EQ(parse_pieces(format, bytes), whole);
  return whole;
}

}  // namespace sailfin
