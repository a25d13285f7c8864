#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <unistd.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <fstream>
#include <functional>
#include <random>

#include "core/files.h"
#include "core/json.h"
#include "core/json_quick.h"
#include "sailfin/error.h"

namespace sailfin {
namespace {

using testing::AllOf;
using testing::HasSubstr;
using testing::Not;
using testing::ThrowsMessage;

TEST(ParseJson, AgreesWithTheLibrarysParser) {
  constexpr std::string_view kText =
      R"({"z": [1, -2, 0.5, null, true, {}, []], "a": {"k": "\u00e9"}, "z": 18446744073709551615,
          "m": [{"b": 1, "a": 2}]})";
  EXPECT_EQ(parse_json(kText, "text").dump(), Json::parse(kText).dump());
}

/// Also in the types of numbers, which print alike.
bool is_same(const Json& left, const Json& right) {
  return left.type() == right.type() && left.dump() == right.dump() &&
         (!left.is_structured() || std::equal(left.begin(), left.end(), right.begin(), is_same));
}

TEST(ParseJson, TakesWhatTheLibraryTakesAndReadsItAlike) {
  const std::vector<std::string> scalars = {"0",
                                            "-0",
                                            "-0.0",
                                            "7",
                                            "-7",
                                            "1.0",
                                            "1e2",
                                            "1E+2",
                                            "0.1",
                                            "2.2250738585072011e-308",
                                            "1e-999",
                                            "1e999",
                                            "0.30000000000000004441",
                                            "9223372036854775807",
                                            "9223372036854775808",
                                            "-9223372036854775808",
                                            "-9223372036854775809",
                                            "18446744073709551615",
                                            "18446744073709551616",
                                            "01",
                                            "1.",
                                            "-",
                                            "true",
                                            "null",
                                            R"("")",
                                            R"("\u0000\/\b")",
                                            R"("\ud83e\udd80")",
                                            R"("\udd80")",
                                            R"("\ud83eA")",
                                            R"("\ud83e\u0041")",
                                            "\"雪🦀\"",
                                            "\"\xED\xA0\x80\"",
                                            "\"\xC0\x80\"",
                                            "\"\xF4\x90\x80\x80\"",
                                            "\"\t\"",
                                            "\"\x7F\"",
                                            '"' + std::string(9000, 'x') + R"(\n")",
                                            R"("\n)" + std::string(9000, 'x') + "雪\""};
  std::mt19937 chance(0);
  const std::function<std::string(int)> draw = [&](int depth) {
    if (depth == 0 || chance() % 3 == 0)
      return chance() % 4 == 0 ? scalars[chance() % scalars.size()] : "1";
    const bool is_object = chance() % 2 == 0;
    std::string text = is_object ? "{" : "[";
    for (auto count = chance() % (depth == 1 && chance() % 8 == 0 ? 60 : 4); count > 0; --count) {
      if (is_object) text += "\"\\tk" + std::to_string(chance() % 40) + "\" : ";
      text += (count > 4 ? std::to_string(count) : draw(depth - 1)) + (count > 1 ? "," : "\r\n");
    }
    return text + (is_object ? "}" : "]");
  };
  int quick = 0;
  for (int round = 0; round < 20'000; ++round) {
    std::string text = draw(round % 4);
    if (round % 5 == 0) text.insert(chance() % (text.size() + 1), 1, ",\"\\ ]-e/\0"[chance() % 9]);
    const Json wanted = Json::parse(text, nullptr, /*allow_exceptions=*/false);
    if (wanted.is_discarded()) {
      EXPECT_THROW(parse_json(text, "text"), Error) << text;
    } else {
      EXPECT_TRUE(is_same(parse_json(text, "text"), wanted)) << text;
      quick += parse_json_quickly(text) ? 1 : 0;
    }
  }
  EXPECT_GT(quick, 10'000);
}

TEST(ParseJson, NamesTheSourceAndLineWithoutQuotingBadBytes) {
  EXPECT_THAT([] { parse_json("{\n\"a\": \"\xFF\"}", "the body"); },
              ThrowsMessage<Error>(
                  AllOf(HasSubstr("the body"), HasSubstr("line 2"), Not(HasSubstr("\xFF")))));
}

TEST(ParseJson, RefusesMalformedText) {
  for (const char* text : {"", "{", "[1,]", "1 2", "NaN", "1e999", R"("\ud800")"}) {
    EXPECT_THROW(parse_json(text, "text"), Error) << text;
  }
}

TEST(ParseJson, BoundsTheDepth) {
  const auto nested = [](int depth) { return std::string(depth, '[') + std::string(depth, ']'); };
  EXPECT_EQ(parse_json(nested(128), "text").dump(), nested(128));
  EXPECT_THAT([&] { parse_json(nested(129), "text"); }, ThrowsMessage<Error>(HasSubstr("deeper")));
}

class ReadFile : public testing::Test {
 protected:
  void TearDown() override { std::filesystem::remove(path); }
  void write(std::string_view bytes) { std::ofstream(path, std::ios::binary) << bytes; }

  const std::filesystem::path path = testing::TempDir() + "sailfin-" + std::to_string(getpid());
};

TEST_F(ReadFile, DropsAByteOrderMark) {
  write("\xEF\xBB\xBFtext\r\n");
  EXPECT_EQ(read_text_file(path), "text\n");
}

TEST_F(ReadFile, QuotesOnlyTheStartOfAHugeNumber) {
  write(std::string(100'000, '9'));
  EXPECT_THAT([&] { read_json_object(path); },
              ThrowsMessage<Error>(
                  AllOf(HasSubstr("overflow"), testing::Not(HasSubstr(std::string(300, '9'))))));
}

TEST_F(ReadFile, NamesTheFileAndTheFault) {
  const auto expect_error = [&](const char* fault) {
    EXPECT_THAT([&] { read_json_object(path); },
                ThrowsMessage<Error>(AllOf(HasSubstr(path.string()), HasSubstr(fault))));
  };
  expect_error("No such file");
  write("");
  expect_error("not valid JSON");
  write("[]");
  expect_error("must hold a JSON object");
  write("\xFF\xFE{");
  expect_error("UTF-16");
}

}  // namespace
}  // namespace sailfin
