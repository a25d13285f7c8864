#include <gtest/gtest.h>

#include <string>

#include "chat/formats/parsing.h"
#include "text/reply/reasoning_splitter.h"

namespace sailfin {
namespace {

const std::string kThought = "<|channel|>analysis<|message|>Hm.<|end|><|start|>assistant";
const std::string kFinal = "<|channel|>final<|message|>";

std::string read(const std::string& text) { return parse(with_calls(harmony_calls()), text); }

TEST(HarmonyTest, SortsMessagesByChannelAndRecipient) {
  EXPECT_EQ(read(kThought + kFinal + " Yes.\n<|return|>"), "Hm.| Yes.\n");
  EXPECT_EQ(read(kThought + kThought +
                 "<|channel|>commentary<|message|>So<|end|><|start|>assistant" + kFinal + "yes"),
            "Hm.\nHm.|So\nyes");
  EXPECT_EQ(read(" to=functions.f<|channel|>commentary json<|message|>{}<|call|><|start|>assistant"
                 "<|channel|>analysis to=functions.g<|message|> "),
            "||f {}|g {}");
}

TEST(HarmonyTest, FindsTheCallInAGarbledHeader) {
  for (const std::string header : {
           "<|channel|>commentary to=functions.f <|constrain|>json<|message|>",
           "<|channel|>commentary to=functions.f<|constrain|>json<|message|>",
           "<|channel|>commentary to=functions.f<|channel|>commentary<|message|>",
           "<|channel|>commentary to=assistant<|channel|>analysis to=functions.f code<|message|>",
           "<|channel|>final to=functions.f<|message|>",
           "<|channel|>comment?? to=functions.f<|message|>",
           "<|channel|>commentary to=functions.fjson<|message|>",
           "<|channel|>functions.f<|message|>",
           "<|channel|>commentary to=f<|message|>",
           "<|channel|>commentary to=functions.f json",
           " to=functions.f",
       }) {
    EXPECT_EQ(read(kThought + header + R"({"n": 1})"), R"(Hm.||f {"n": 1})") << header;
  }
}

TEST(HarmonyTest, FindsTheAnswerWhereMarkersAreMissing) {
  for (const std::string between :
       {"<|end|><|channel|>final<|message|>", "<|start|>assistant<|channel|>final<|message|>",
        "<|channel|>final<|message|>", "<|end|><|start|>assistant<|message|>",
        "<|end|><|start|>assistant<|channel|>final", "<|end|>",
        "<|end|><|start|>assistant<|channel|>final to=user<|message|>"}) {
    EXPECT_EQ(read("<|channel|>analysis<|message|>Hm." + between + "Yes"), "Hm.|Yes") << between;
  }
  EXPECT_EQ(read("<|channel|>analysisHm."), "Hm.|");
  EXPECT_EQ(read(" Just text"), "| Just text");
  const std::string long_text(600, 'x');
  EXPECT_EQ(read("<|channel|>final " + long_text), "|" + long_text);
}

TEST(HarmonyTest, AHeaderThatIsCutOffLeavesNothing) {
  const std::string header = "<|channel|>commentary to=functions.f <|constrain|>json<|message|";
  for (std::size_t size = 0; size <= header.size(); ++size) {
    EXPECT_EQ(read(kThought + header.substr(0, size)), "Hm.|") << size;
  }
}

TEST(HarmonyTest, AnswersAndArgumentsMayQuoteMarkers) {
  const std::string single = "Use <|end|> after <|start|>assistant<|channel|>.";
  EXPECT_EQ(read(kFinal + single), "|" + single);
  const std::string json = R"({"zip": "\"<|end|><|start|>"})";
  EXPECT_EQ(read(" to=functions.f<|message|>" + json), "||f " + json);
  ReplyFormat constrained = with_calls(harmony_calls());
  constrained.has_calls_or_content = true;
  EXPECT_EQ(parse(constrained, kThought + kFinal + json), "Hm.|" + json);
}

TEST(HarmonyTest, FollowsTheRequestsOptions) {
  const std::string call = " to=functions.f<|channel|>commentary<|message|>{}";
  ReplyFormat format = with_calls(harmony_calls());
  EXPECT_EQ(parse(format, " to=python<|channel|>analysis<|message|>1 + 1"), "1 + 1|");
  format.allows_parallel_calls = false;
  EXPECT_EQ(parse(format, call + "<|call|><|start|>assistant" + call), "||f {}");
  format.separates_reasoning = false;
  EXPECT_EQ(parse(format, kThought + kFinal + "Yes"), "|" + kThought + kFinal + "Yes");
  EXPECT_EQ(parse({.reasoning = &harmony_reasoning()}, kThought + call), "Hm.|{}");
  EXPECT_EQ(parse({.reasoning = &harmony_reasoning(), .is_reasoning_over = true}, " to=be"),
            "| to=be");
}

TEST(HarmonyTest, TheEnginesAnswerBeginsAfterItsHeader) {
  ReasoningSplitter splitter({.start = "unused", .end = "unused", .has_channels = true}, false);
  EXPECT_EQ(splitter.push("<|channel|>analysis<|message|>Hm.", false).reasoning, "Hm.");
  EXPECT_TRUE(splitter.is_within());
  const std::string between = "<|end|><|start|>assistant" + kFinal;
  const ReasoningSplitter::Parts parts = splitter.push(between + "Yes", true);
  EXPECT_EQ(parts.before_answer, between);
  EXPECT_EQ(parts.answer, "Yes");
  EXPECT_TRUE(splitter.is_over());
}

}  // namespace
}  // namespace sailfin
