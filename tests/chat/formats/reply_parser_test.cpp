#include <gtest/gtest.h>
#include <nlohmann/json.hpp>

#include <random>
#include <vector>

#include "chat/formats/formats.h"
#include "chat/formats/parsing.h"

namespace sailfin {
namespace {

std::string marked(std::string_view text) {
  std::string result;
  for (const char byte : text) result += byte == '@' ? "]<]minimax[>[" : std::string(1, byte);
  return result;
}

TEST(ReplyParserTest, TakesReasoningOnlyFromTheFront) {
  const ReplyFormat format = {.reasoning = &think_reasoning()};
  EXPECT_EQ(parse(format, "\n<think>\na < b\n\nso\n</think>\n\nSeven. "), "a < b\n\nso|Seven. ");
  EXPECT_EQ(parse(format, " Seven. <think>x</think>"), "| Seven. <think>x</think>");
  EXPECT_EQ(parse(format, "</think>Seven."), "|Seven.");
  EXPECT_EQ(parse(format, "<think>cut at </thi"), "cut at </thi|");
  EXPECT_EQ(parse(format, "<thi"), "|<thi");
}

TEST(ReplyParserTest, APromptCanOpenTheReasoning) {
  const ReplyFormat format = {.reasoning = &minimax_m3_reasoning(), .is_reasoning_open = true};
  EXPECT_EQ(parse(format, "hm</mm:think>Seven."), "hm|Seven.");
  EXPECT_EQ(parse(format, "<mm:think>hm</mm:think>Seven."), "hm|Seven.");
}

TEST(ReplyParserTest, ReadsHermesCalls) {
  const ReplyFormat format = with_calls(hermes_calls());
  const auto block = [](const std::string& call) {
    return "<tool_call>\n" + call + "\n</tool_call>";
  };
  EXPECT_EQ(
      parse(format, "<think>" + block("{}") + "</think>On it.\n" +
                        block(R"({"name": "f", "arguments": {"floor": 9}})") + "\n" +
                        block(R"({"arguments": {"town": "Tromsø"}, "n": -1.5, "name": "g"})")),
      block("{}") + R"(|On it.|f {"floor": 9}|g {"town": "Tromsø"})");
  EXPECT_EQ(parse(format, block(R"({"name": "g"})")), "||g {}");
  EXPECT_EQ(parse(format, block(R"({"name": "g", "arguments": "{\"a\": 1}"})")), R"(||g {"a": 1})");
  EXPECT_EQ(parse(format, block(R"({"name": "g", "arguments": {"a": "\"}</tool_call>"}})")),
            R"(||g {"a": "\"}</tool_call>"})");
  EXPECT_EQ(parse(format, R"(<tool_call>{"name": "g", "arguments": {"cut)"), R"(||g {"cut)");
}

TEST(ReplyParserTest, WhatIsNoCallStaysContent) {
  for (const std::string text : {"a <tool_call> is a tag ", "<tool_call>\n</tool_call>", "<tool_",
                                 R"(<tool_call>{"name": 7}</tool_call>)", R"(<tool_call>{"na)"}) {
    EXPECT_EQ(parse(with_calls(hermes_calls()), text), "|" + text);
  }
  for (const std::string text : {" , hello", R"({"name": "Ada", "parameters": {}})",
                                 R"({"name": "f"})", R"(Say {"name": "f", "parameters": {}})"}) {
    EXPECT_EQ(parse(with_calls(llama3_calls()), text), "|" + text);
  }
  const std::string unbalanced = marked(R"(@<tool_call>@<invoke name="f">@<a>1@</b>@</invoke>)");
  EXPECT_EQ(parse(with_calls(minimax_m3_calls()), unbalanced), "|" + unbalanced);
}

TEST(ReplyParserTest, ReadsLlamaAndMistralCalls) {
  EXPECT_EQ(
      parse(
          with_calls(llama3_calls()),
          R"(<|python_tag|>{"name": "f", "parameters": {"a": [1]}}; {"name": "g", "parameters": {}})"),
      R"(||f {"a": [1]}|g {})");
  EXPECT_EQ(parse(with_calls(llama3_calls()),
                  R"({"parameters": {"a": 1}, "name": "f", "parameters": {"a": 2}})"),
            R"(||f {"a": 2})");
  const ReplyFormat mistral = with_calls(mistral_calls());
  EXPECT_EQ(
      parse(mistral,
            R"([TOOL_CALLS] [{"name": "f", "arguments": {}, "id": "x"}, {"name": "g"}] Done.)"),
      "|Done.|f {}|g {}");
  EXPECT_EQ(parse(mistral, R"(So:[TOOL_CALLS]f[CALL_ID]x[ARGS]{"a": "]"}[TOOL_CALLS]g{})"),
            R"(|So:|f {"a": "]"}|g {})");
}

TEST(ReplyParserTest, MiniMaxValuesTakeTheTypesOfTheSchema) {
  const std::string text = marked(
      "@<tool_call>\n@<invoke "
      "name=\"f\">@<zip>12345@</zip>@<n>7@</n>@<none>@</none>@<size>2@</size>"
      "@<box>@<item>@<item>true@</item>@<item> <b> "
      "@</item>@</item>@</box>@<free>1.5@</free>@</invoke>\n"
      "@<invoke name=\"g\">@</invoke>\n@</tool_call>");
  EXPECT_EQ(parse(with_calls(minimax_m3_calls()), text),
            R"(||f {"zip":"12345","n":7,"none":[],"size":"2",)"
            R"("box":{"item":["true"," <b> "]},"free":1.5}|g {})");
}

TEST(ReplyParserTest, MiniMaxReadsNullBesideListedStrings) {
  const Json parameters =
      Json::parse(R"({"properties": {"a": {"anyOf": [{"enum": ["x"]}, {"type": "null"}]}}})");
  ReplyFormat format = with_calls(minimax_m3_calls());
  format.tools = std::make_shared<const Tools>(Tools{{.name = "f", .parameters = &parameters}});
  const std::string call = R"(@<tool_call>@<invoke name="f">@<a>null@</a>@</invoke>@</tool_call>)";
  EXPECT_EQ(parse(format, marked(call)), R"(||f {"a":null})");
}

TEST(ReplyParserTest, ACallEndsReasoningThatNoAnswerFollows) {
  const ReplyFormat format = with_calls(hermes_calls());
  const std::string call = R"(<tool_call>{"name": "g"}</tool_call>)";
  EXPECT_EQ(parse(format, "<think>I ring.\n" + call + "\n" + call), "I ring.||g {}|g {}");
  EXPECT_EQ(parse(format, "<think>I ring.\n" + call + "\n</think>\n"), "I ring.||g {}");
  EXPECT_EQ(parse(format, "<think>In <tool_call> tags:\n" + call), "In <tool_call> tags:||g {}");
  EXPECT_EQ(parse(format, "<think>In <tool_call> tags"), "In <tool_call> tags|");
  EXPECT_EQ(parse(format, "<think>So " + call + "? No.</think>Hi"), "So " + call + "? No.|Hi");
}

TEST(ReplyParserTest, ReasoningCanStayInTheContent) {
  ReplyFormat format = with_calls(hermes_calls());
  format.separates_reasoning = false;
  const std::string text = "\n<think>\nHm.\n</think>\n\nOn it.";
  EXPECT_EQ(parse(format, text + R"(<tool_call>{"name": "g"}</tool_call>)"), "|" + text + "|g {}");
}

TEST(ReplyParserTest, AConstrainedAnswerMayQuoteACall) {
  ReplyFormat format = with_calls(mistral_calls());
  format.has_calls_or_content = true;
  EXPECT_EQ(parse(format, R"({"a": "[TOOL_CALLS]g{}"})"), R"(|{"a": "[TOOL_CALLS]g{}"})");
  EXPECT_EQ(parse(format, "[TOOL_CALLS]g{}"), "||g {}");
}

std::string parameter(const std::string& key, const std::string& value) {
  return "<parameter=" + key + ">\n" + value + "\n</parameter>\n";
}

std::string parse_qwen(const std::string& parameters) {
  return parse(with_calls(qwen_xml_calls()),
               "<tool_call>\n<function=f>\n" + parameters + "</function>\n</tool_call>");
}

TEST(ReplyParserTest, QwenValuesTakeTheTypesOfTheSchema) {
  EXPECT_EQ(parse_qwen(""), "||f {}");
  EXPECT_EQ(parse_qwen(parameter("zip", "123") + parameter("n", "7") + parameter("size", " 2") +
                       parameter("on", "True") + parameter("box", R"({"item": [null]})")),
            R"(||f {"zip": "123", "n": 7, "size": "2", "on": true, "box": {"item": [null]}})");
  EXPECT_EQ(parse_qwen(parameter("maybe", "None") + parameter("none", "") + parameter("n", "x")),
            R"(||f {"maybe": null, "none": [], "n": "x"})");
  EXPECT_EQ(parse_qwen(parameter("maybe", "7") + parameter("zip", "") + parameter("free", "1.5")),
            R"(||f {"maybe": "7", "zip": "", "free": 1.5})");
}

TEST(ReplyParserTest, AQwenStringKeepsItsSpacesAndTags) {
  EXPECT_EQ(parse_qwen(parameter("zip", "\n  \"ø\\\t</parameter> a\n<parameter=b>\n</function>\n")),
            R"(||f {"zip": "\n  \"ø\\\t</parameter> a\n<parameter=b>\n</function>\n"})");
}

TEST(ReplyParserTest, QwenMayLeaveTagsOut) {
  const ReplyFormat format = with_calls(qwen_xml_calls());
  EXPECT_EQ(parse_qwen("<parameter=zip>\na\n<parameter=n>\n1\n"), R"(||f {"zip": "a", "n": 1})");
  EXPECT_EQ(parse(format, "So.\n<function=g>\n</function>\n</tool_call>"), "|So.|g {}");
  EXPECT_EQ(parse(format, "<tool_call><function=f>" + parameter("n", "1")), R"(||f {"n": 1})");
  EXPECT_EQ(parse(format, "<tool_call><function=f><parameter=zip>\nab"), R"(||f {"zip": "ab)");
  for (const std::string text : {"<function=h></function>", "<tool_call><function=f>{}"}) {
    EXPECT_EQ(parse(format, text), "|" + text);
  }
}

TEST(ReplyParserTest, AnyJumbleOfMarkersIsReadAlikeHoweverItIsCut) {
  const std::vector<std::string> parts = {"<think>",
                                          "</think>",
                                          "{",
                                          "}",
                                          "[",
                                          "]",
                                          "\"",
                                          "\\",
                                          ",",
                                          " ",
                                          "\n",
                                          "f",
                                          "ø",
                                          "<",
                                          R"({"name": "f")",
                                          R"(, "arguments": {)",
                                          R"({"name": "f", "parameters": {}})",
                                          marked("@<invoke name=\"f\">"),
                                          marked("@</invoke>"),
                                          marked("@<n>"),
                                          marked("@</n>"),
                                          "<function=f>",
                                          "<parameter=zip>",
                                          "</parameter>",
                                          "</function>",
                                          "<invoke name=\"f\">",
                                          "<parameter name=\"n\">",
                                          "</invoke>",
                                          "call:f{",
                                          "f(",
                                          "zip:",
                                          "'",
                                          "<|\"|>",
                                          "<|channel|>",
                                          "analysis",
                                          " to=functions.f",
                                          "<|message|>",
                                          "<|end|>"};
  std::mt19937 random(1);
  for (const CallFormat* calls : call_formats()) {
    for (int round = 0; round < 400 && !HasFailure(); ++round) {
      std::string text;
      for (int i = 0; i < 10; ++i) {
        if (random() % 4 == 0) text += random() % 3 == 0 ? calls->close : calls->open;
        text += parts[random() % parts.size()];
      }
      SCOPED_TRACE(text);
      parse(with_calls(*calls), text);
    }
  }
}

}  // namespace
}  // namespace sailfin
