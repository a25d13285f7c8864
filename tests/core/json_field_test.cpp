#include "core/json_field.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <nlohmann/json.hpp>

#include "sailfin/error.h"

namespace sailfin {
namespace {

using testing::ThrowsMessage;

Json sample() {
  return parse_json(R"({"list": [{"n": 7, "none": null}], "real": 5.0, "a b": 1})", "the sample");
}

TEST(JsonField, ARequestsErrorNamesThePlace) {
  const Json json = sample();
  const JsonField item = JsonField(json, "body")["list"][0];
  try {
    item.text("n");
    ADD_FAILURE() << "a number was read as a string";
  } catch (const RequestError& error) {
    EXPECT_EQ(error.field(), "body.list[0].n");
    EXPECT_STREQ(error.what(), "body.list[0].n must be a string, not 7");
  }
  EXPECT_THAT([&] { item["none"].json(); },
              ThrowsMessage<RequestError>("body.list[0].none is required"));
  EXPECT_THAT([&] { item["x"].number(); },
              ThrowsMessage<RequestError>("body.list[0].x is required, and must be a number"));
}

TEST(JsonField, AFilesErrorNamesTheFileAndTheValue) {
  const JsonField item = JsonField::of_file(sample(), "a.json")["list"][0];
  EXPECT_THAT(
      [&] { item["n"].integer(0, 6); },
      ThrowsMessage<Error>("a.json: list[0].n is 7, but it must be an integer from 0 to 6"));
  EXPECT_THAT([&] { item.from_file("b.json")["x"].text(); },
              ThrowsMessage<Error>("b.json: list[0].x is missing, but it must be a string"));
}

TEST(JsonField, NullAndAnEmptyKeyAreAbsent) {
  const JsonField item = JsonField::of_file(sample(), "a.json")["list"][0];
  EXPECT_EQ(item.integer("n"), 7);
  EXPECT_EQ(item.integer("none"), std::nullopt);
  EXPECT_FALSE(item[""].is_present());
  EXPECT_EQ(item.unknown_key({"n"}), std::nullopt);
}

TEST(JsonField, AKeyWithASpaceIsNotTwoKnownOnes) {
  const JsonField file = JsonField::of_file(sample(), "a.json");
  EXPECT_EQ(file.unknown_key({"a b", "list"}), "real");
  EXPECT_EQ(file.unknown_key({"a b", "list real"}), "a b");
}

TEST(WholeNumber, TakesOnlyWhatIsExact) {
  EXPECT_EQ(whole_number(5.0), 5);
  EXPECT_EQ(whole_number(INT64_MIN), INT64_MIN);
  for (const Json& value : {Json(5.5), Json(1e19), Json(UINT64_MAX), Json(true), Json("5")}) {
    EXPECT_EQ(whole_number(value), std::nullopt) << value;
  }
}

}  // namespace
}  // namespace sailfin
