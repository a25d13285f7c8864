#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <unistd.h>
#include <nlohmann/json.hpp>

#include <fstream>

#include "core/files.h"
#include "core/json.h"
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
