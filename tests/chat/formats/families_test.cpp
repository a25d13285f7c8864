#include <gtest/gtest.h>

#include <string>

#include "chat/formats/parsing.h"

namespace sailfin {
namespace {

/// With @ for the quote.
std::string read_gemma(std::string_view sketch) {
  std::string text;
  for (const char byte : sketch) text += byte == '@' ? "<|\"|>" : std::string(1, byte);
  ReplyFormat format = with_calls(gemma4_calls());
  format.reasoning = &gemma4_reasoning();
  return parse(format, text);
}

std::string gemma_arguments(const std::string& body) {
  return read_gemma("<|tool_call>call:f" + body + "<tool_call|>").substr(std::size("||f"));
}

TEST(Gemma4Test, ReadsReasoningTextAndCalls) {
  EXPECT_EQ(read_gemma("<|channel>thought\nHm.\n<channel|>So.<|tool_call>call:g{}<tool_call|>"
                       "<|tool_call>:f{n:-1.5e3,on:true}<tool_call|>"),
            R"(Hm.|So.|g {}|f {"n": -1.5e3, "on": true})");
  EXPECT_EQ(read_gemma("<|channel>thought\n<channel|>Yes"), "|Yes");
  EXPECT_EQ(read_gemma("<|tool_call>no call{"), "|<|tool_call>no call{");
}

TEST(Gemma4Test, AStringHoldsAnythingButItsQuote) {
  EXPECT_EQ(gemma_arguments("{zip:@ a\"\\n\n},<tool_call|><|@,@a:b@:[@@,{k:None},[]]}"),
            R"({"zip": " a\"\\n\n},<tool_call|><|", "a:b": ["", {"k": null}, []]})");
}

TEST(Gemma4Test, MendsWhatModelsGetWrong) {
  EXPECT_EQ(gemma_arguments("{zip:9008, n: 7 ,x:f(1) it's}"),
            R"({"zip": "9008", "n": 7, "x": "f(1) it's"})");
  EXPECT_EQ(gemma_arguments(R"({"zip": "a\n", 'on': True,})"), R"({"zip": "a\n", "on": true})");
  EXPECT_EQ(gemma_arguments("{zip:a@ n:[1,2"), R"({"zip": "a", "n": [1, 2]})");
  EXPECT_EQ(gemma_arguments("(n:1)"), R"({"n": 1})");
}

TEST(Gemma3Test, ACallIsJsonThatNamesATool) {
  const ReplyFormat format = with_calls(gemma3_calls());
  const std::string call = R"({"name": "f", "arguments": {"n": 1}})";
  EXPECT_EQ(parse(format, call + "\n\n" + call), R"(||f {"n": 1}|f {"n": 1})");
  EXPECT_EQ(parse(format, "So:\n```json\n[" + call + "]\n```"), R"(|So:|f {"n": 1})");
  const std::string other = "```json\n{\"name\": \"Ann\", \"arguments\": {}}\n```";
  EXPECT_EQ(parse(format, other), "|" + other);
}

TEST(KimiTest, TakesTheNameFromTheId) {
  const auto section = [](const std::string& calls) {
    return parse(with_calls(kimi_k2_calls()), "<think>Hm.</think>So.<|tool_calls_section_begin|>" +
                                                  calls + "<|tool_calls_section_end|>");
  };
  const auto call = [](const std::string& id, const std::string& arguments) {
    return "<|tool_call_begin|>" + id + "<|tool_call_argument_begin|>" + arguments;
  };
  const std::string end = "<|tool_call_end|>";
  EXPECT_EQ(section(call("functions.f:12", R"({"zip": "}<|tool_call_end|>"})") + end + "\n" +
                    call(" a.b:c-1:3\n", " {} ") + end + call("g", "") + end),
            R"(Hm.|So.|f {"zip": "}<|tool_call_end|>"}|a.b:c-1 {}|g {})");
  EXPECT_EQ(section(call("functions.g:0", "{}")), "Hm.|So.|g {}");
  EXPECT_EQ(
      section("<|tool_call_begin|>no {call}"),
      "Hm.|So.<|tool_calls_section_begin|><|tool_call_begin|>no {call}<|tool_calls_section_end|>");
}

TEST(DeepSeekTest, ReadsCallsWithAndWithoutAFence) {
  const std::string text =
      "So.<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>function<｜tool▁sep｜>f\n```json\n"
      "{\"zip\":\n\"```\"}\n```<｜tool▁call▁end｜>\n<｜tool▁call▁begin｜>function<｜tool▁sep｜>{}"
      "<｜tool▁call▁end｜><｜tool▁calls▁end｜>";
  for (const CallFormat* format : {&deepseek_v3_calls(), &deepseek_v31_calls()}) {
    EXPECT_EQ(parse(with_calls(*format), text), "|So.|f {\"zip\":\n\"```\"}|function {}");
  }
}

TEST(PythonicTest, ReadsLiterals) {
  const ReplyFormat format = with_calls(pythonic_calls());
  EXPECT_EQ(
      parse(format,
            R"x([f(zip='it\'s "\x41\u00e9\d)', none=(1, None), box={"a": """b"c"""}), g()])x"),
      R"x(||f {"zip": "it's \"Aé\\d)", "none": [1, null], "box": {"a": "b\"c"}}|g {})x");
  EXPECT_EQ(parse(format, "See [1] and [print(2)]."), "|See [1] and [print(2)].");
}

TEST(PythonicTest, ANumberWithANulOrAByteOrderMarkIsText) {
  const ReplyFormat format = with_calls(pythonic_calls());
  EXPECT_EQ(parse(format, std::string("[f(n=1") + '\0' + "x)]"), R"(||f {"n": "1\u0000x"})");
  EXPECT_EQ(parse(format, "[f(n=\uFEFF1)]"), "||f {\"n\": \"\uFEFF1\"}");
}

TEST(MiniMaxM2Test, ValuesKeepTheirLineBreaksAndTakeTheTypesOfTheSchema) {
  EXPECT_EQ(
      parse(with_calls(minimax_m2_calls()),
            "<minimax:tool_call>\n<invoke name=\"f\">\n<parameter name=\"zip\">\n9\n</parameter>"
            "\n<parameter name=n>9</parameter>\n</invoke>\n<invoke name='g'>\n</invoke>\n"
            "</minimax:tool_call>"),
      R"(||f {"zip": "\n9\n", "n": 9}|g {})");
}

TEST(MiniMaxM2Test, ReasoningThatStaysInTheContentGetsItsOpeningTag) {
  const ReplyFormat format = {.reasoning = &inline_think_reasoning(),
                              .is_reasoning_open = true,
                              .separates_reasoning = false};
  EXPECT_EQ(parse(format, "Hm.\n</think>\n\nYes"), "|<think>Hm.\n</think>\n\nYes");
}

}  // namespace
}  // namespace sailfin
