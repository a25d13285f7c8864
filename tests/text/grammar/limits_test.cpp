#include <fmt/core.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <string>
#include <thread>
#include <vector>

#include "text/grammar/grammar.h"

namespace sailfin {
namespace {

using Kind = Constraint::Kind;
using grammar::Interrupted;
using testing::HasSubstr;
using testing::ThrowsMessage;

constexpr GrammarLimits kSmall = {.compile_steps = 2'000'000, .compile_bytes = 16 << 20};

/// A token's id is its ASCII character.
GrammarCompiler compiler_with(const GrammarLimits& limits) {
  std::vector<GrammarCompiler::Token> tokens(128);
  for (std::size_t id = 0; id < tokens.size(); ++id) tokens[id].text = {static_cast<char>(id)};
  return GrammarCompiler([tokens](bool /*skips*/) { return tokens; }, limits);
}

std::shared_ptr<Grammar> compile(GrammarCompiler& compiler, Kind kind, const std::string& text,
                                 const std::stop_token& stop = {}) {
  return compiler.compile({.kind = kind, .text = text}, std::nullopt, true, stop);
}

/// `{0}` in the pattern counts from zero, and `{1}` from one.
std::string many(int count, const std::string& pattern, std::string_view separator = "") {
  std::string text;
  for (int i = 0; i < count; ++i) {
    text.append(i == 0 ? "" : separator).append(fmt::format(fmt::runtime(pattern), i, i + 1));
  }
  return text;
}

/// Each reference is used twice by the one before.
std::string doubling_schema(int levels, const char* keyword) {
  const std::string reference = R"({{"$ref": "#/d{1}"}})";
  return R"({"$ref": "#/d0", )" +
         many(levels,
              fmt::format(R"("d{{0}}": {{{{"{}": [{}, {{{{"allOf": [{}], "minItems": 1}}}}]}}}}, )",
                          keyword, reference, reference)) +
         fmt::format(R"("d{}": {{}}}})", levels);
}

const std::string kEndlessRegex = R"(((\b.){1,9999}){1,9999})";

TEST(GrammarLimits, RefusesWhatTakesTooMuchWorkOrMemory) {
  const std::vector<std::pair<Kind, std::string>> constraints = {
      {Kind::kRegex, kEndlessRegex},
      {Kind::kRegex, "(?=(.{997})*$)(?=(.{991})*$)(.{983})+"},
      {Kind::kRegex, std::string(900'000, 'a')},
      {Kind::kGrammar, "root ::= r0\n" + many(20'000, "r{0} ::= r{1}\n") + "r20000 ::= \"a\""},
      {Kind::kGrammar,
       "start: r\nr[stop=\"x\"]: A40\nA0: \"ab\"\n" + many(40, "A{1}: A{0} \"b:\" A{0}\n")},
      {Kind::kJsonSchema, doubling_schema(60, "anyOf")},
      {Kind::kJsonSchema, R"({"contains": {"type": "null"}, "maxItems": 1000000000})"},
      {Kind::kJsonSchema, R"({"pattern": "^(ab)*$", "minLength": 1000000000})"},
      {Kind::kJsonSchema,
       R"({"patternProperties": {)" + many(60, R"("x{0}y": {{"minimum": {0}}})", ",") + "}}"},
  };
  GrammarCompiler compiler = compiler_with(kSmall);
  for (const auto& constraint : constraints) {
    EXPECT_THAT([&] { compile(compiler, constraint.first, constraint.second); },
                ThrowsMessage<RequestError>(testing::ContainsRegex("simplify|use fewer")))
        << constraint.second.substr(0, 80);
  }
}

TEST(GrammarLimits, CountsCostNothing) {
  GrammarCompiler compiler = compiler_with(kSmall);
  EXPECT_NO_THROW(compile(compiler, Kind::kRegex, many(1000, "(a{0}){{0,128}}") + "x"));
  EXPECT_NO_THROW(compile(compiler, Kind::kRegex, R"((([a-z]{1,63}\.){1,127}){999999})"));
  EXPECT_NO_THROW(compile(compiler, Kind::kJsonSchema, doubling_schema(60, "allOf")));
  EXPECT_NO_THROW(compile(
      compiler, Kind::kJsonSchema,
      R"({"properties": {)" +
          many(1000, R"("p{0}": {{"maxLength": 9{0}, "minItems": 9{0}, "type": "array"}})", ",") +
          "}}"));
}

TEST(GrammarLimits, ACompilationEndsWhenItIsStopped) {
  GrammarCompiler compiler = compiler_with(
      {.compile_steps = INT64_MAX, .compile_bytes = std::size_t{4} << 30, .long_steps = INT64_MAX});
  std::stop_source stop;
  const std::jthread stopper([&] {
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
    stop.request_stop();
  });
  EXPECT_THROW(compile(compiler, Kind::kRegex, kEndlessRegex, stop.get_token()), Interrupted);
}

TEST(GrammarLimits, OnlyLongCompilationsFindItBusy) {
  GrammarCompiler compiler = compiler_with({.long_compilations = 0, .long_steps = 10'000});
  EXPECT_THAT([&] { compile(compiler, Kind::kRegex, kEndlessRegex); },
              ThrowsMessage<Interrupted>(HasSubstr("try again later")));
  EXPECT_NO_THROW(compile(compiler, Kind::kRegex, "a"));
}

TEST(GrammarLimits, NoNewOneIsCompiledWhileOthersHoldAllTheMemory) {
  GrammarCompiler compiler = compiler_with({.cached_bytes = 0, .all_bytes = 1 << 20});
  auto large = compile(compiler, Kind::kRegex, std::string(100'000, 'a'));
  EXPECT_THROW(compile(compiler, Kind::kRegex, "b"), Interrupted);
  large.reset();
  EXPECT_NO_THROW(compile(compiler, Kind::kRegex, "b"));
}

TEST(GrammarLimits, RepliesShareMasksAndOutliveTheAutomatonThatTheyOutgrow) {
  constexpr int kItems = 60;
  // Without being replaced, the automaton would take several times this.
  GrammarCompiler compiler = compiler_with({.growth_bytes = 200'000, .grammar_bytes = 2'500'000});
  const auto grammar =
      compile(compiler, Kind::kJsonSchema, R"({"uniqueItems": true, "items": {"maxLength": 9}})");
  const std::string text = "[" + many(kItems, R"("{0}")", ",") + R"(,"7)";
  const std::vector<TokenId> reply(text.begin(), text.end());
  std::vector<std::uint32_t> mask(4);
  const auto allows = [&](TokenId token) { return (mask[token / 32] >> token % 32 & 1) != 0; };

  GrammarMatcher first(grammar);
  EXPECT_FALSE(first.fill_if_known({}, mask));
  first.fill({}, mask, {});
  EXPECT_TRUE(GrammarMatcher(grammar).fill_if_known({}, mask));
  for (std::size_t count = 0; count < reply.size(); ++count) {
    ASSERT_TRUE(allows(reply[count])) << count;
    first.fill(std::span(reply).first(count + 1), mask, {});
  }
  EXPECT_FALSE(allows('"'));
  EXPECT_TRUE(allows('x'));
}

}  // namespace
}  // namespace sailfin
