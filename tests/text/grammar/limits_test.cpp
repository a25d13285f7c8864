#include <fmt/core.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <unistd.h>

#include <fstream>
#include <string>
#include <thread>

#include "sailfin/error.h"
#include "text/grammar/grammar.h"

namespace sailfin {
namespace {

using Kind = Constraint::Kind;
using testing::HasSubstr;
using namespace std::chrono_literals;

constexpr int kVocabulary = 6;

const Tokenizer& tiny_tokenizer() {
  static const std::unique_ptr<Tokenizer> kTokenizer = [] {
    const auto folder =
        std::filesystem::temp_directory_path() / fmt::format("sailfin-{}", getpid());
    create_directories(folder);
    std::ofstream(folder / "tokenizer.json") << R"({"decoder": {"type": "Fuse"}, "model": {
        "vocab": {"a": 0, "b": 1, "{": 2, "[": 3, "1": 4, "x": 5}, "merges": []}})";
    auto tokenizer = std::make_unique<Tokenizer>(folder);
    remove_all(folder);
    return tokenizer;
  }();
  return *kTokenizer;
}

/// Empty if it compiles.
std::string refusal(GrammarCompiler& compiler, Kind kind, const std::string& text) try {
  compiler.compile({.kind = kind, .text = text}, /*skips_special_tokens=*/true);
  return "";
} catch (const RequestError& error) {
  return error.what();
}

std::string refusal(Kind kind, const std::string& text) {
  GrammarCompiler compiler(tiny_tokenizer(), kVocabulary, {});
  return refusal(compiler, kind, text);
}

/// `{0}` in the pattern counts from zero, and `{1}` from one.
std::string many(int count, const std::string& pattern, std::string_view separator = "") {
  std::string text;
  for (int i = 0; i < count; ++i) {
    text.append(i == 0 ? "" : separator).append(fmt::format(fmt::runtime(pattern), i, i + 1));
  }
  return text;
}

std::string nested(int depth, const std::string& opening) {
  std::string text;
  for (int i = 0; i < depth; ++i) text += opening;
  return text + "{}" + std::string(depth, '}');
}

std::string properties(int count, const std::string& schema, const std::string& more = "") {
  return "{" + more + R"("properties": {)" + many(count, R"("p{0}": {{)" + schema + "}}", ",") +
         "}}";
}

std::string lark_doublings(int count) {
  return fmt::format("start: r\nr[stop=\"x\"]: A{}\nA0: \"ab\"\n", count) +
         many(count, "A{1}: A{0} \"b:\" A{0}\n");
}

TEST(GrammarLimitsTest, RefusesWhatWouldSpellOutToTooMuch) {
  const std::string repeats = many(1000, "(a{0}){{0,128}}");
  const std::vector<std::pair<Kind, std::string>> constraints = {
      {Kind::kRegex, repeats},
      {Kind::kGrammar, "root ::= " + many(1000, R"("a{0}"{{ 1, 999 }})", " ")},
      {Kind::kGrammar, "start: " + many(1000, R"("a{0}"~0..128)", " ")},
      {Kind::kGrammar, "start: " + many(9, "/((a{0}{{40}}){{40}}){{40}}/", " ")},
      {Kind::kGrammar, lark_doublings(40)},
      {Kind::kJsonSchema, R"({"type": "string", "pattern": ")" + repeats + R"("})"},
      {Kind::kJsonSchema, R"({"patternProperties": {")" + repeats + R"(": {}}})"},
      {Kind::kJsonSchema, nested(30, R"({"required": ["a", "b", "c"], "additionalProperties": )")},
      {Kind::kJsonSchema, properties(1000, R"("type": "array", "maxItems": 128)")},
      {Kind::kJsonSchema, properties(100, R"("type": "integer", "multipleOf": 1000)")},
      {Kind::kJsonSchema, properties(100, R"("multipleOf": 1, "minimum": {0}, "maximum": 9999)")},
      {Kind::kJsonSchema, properties(1000, "", R"("maxProperties": 256, )")},
      {Kind::kStructuralTag, R"({"format": {"type": "regex", "pattern": ")" + repeats + R"("}})"},
  };
  for (const auto& [kind, text] : constraints) {
    EXPECT_THAT(refusal(kind, text), HasSubstr("more than 100000 parts")) << text.substr(0, 80);
  }
}

TEST(GrammarLimitsTest, TakesLargeCountsThatCostLittle) {
  EXPECT_EQ(refusal(Kind::kRegex, "a{1000000000}"), "");
  EXPECT_EQ(refusal(Kind::kRegex, R"(([a-z]{1,63}\.){1,127})"), "");
  EXPECT_EQ(refusal(Kind::kGrammar, lark_doublings(3)), "");
  EXPECT_EQ(refusal(Kind::kJsonSchema, properties(100, R"("type": "string", "maxLength": 99999)")),
            "");
  EXPECT_EQ(refusal(Kind::kJsonSchema, nested(40, R"({"type": ["array", "array"], "items": )")),
            "");
}

TEST(GrammarLimitsTest, GivesUpOnASlowCompilationAndStartsOnlyAFewMore) {
  GrammarCompiler compiler(tiny_tokenizer(), kVocabulary, {}, /*patience=*/0ms);
  // Each takes 0.2 s, and the refusals a few milliseconds together.
  const auto slow = [](int index) { return many(20, "(a{0}){{0,128}}") + std::to_string(index); };
  for (int i = 0; i < 4; ++i) {
    EXPECT_THAT(refusal(compiler, Kind::kRegex, slow(i)), HasSubstr("being compiled after 0 s"));
  }
  EXPECT_THAT(refusal(compiler, Kind::kRegex, "a"), HasSubstr("4 earlier constraints"));

  // Their work is kept, and others may follow.
  for (const std::string& text : {slow(0), slow(1), slow(2), slow(3), std::string("a")}) {
    const auto deadline = std::chrono::steady_clock::now() + 5min;
    while (!refusal(compiler, Kind::kRegex, text).empty()) {
      ASSERT_LT(std::chrono::steady_clock::now(), deadline);
      std::this_thread::sleep_for(10ms);
    }
  }
}

}  // namespace
}  // namespace sailfin
