#include "options/flag.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "sailfin/error.h"

namespace sailfin {
namespace {

TEST(ParseCount, SmallSuffixesAreDecimalAndCapitalOnesBinary) {
  EXPECT_EQ(parse_count("0100", "flag"), 100);
  EXPECT_EQ(parse_count("32k", "flag"), 32000);
  EXPECT_EQ(parse_count("25.6k", "flag"), 25600);
  EXPECT_EQ(parse_count("32K", "flag"), 32768);
  EXPECT_EQ(parse_count("1m", "flag"), 1000000);
  EXPECT_EQ(parse_count("1M", "flag"), 1048576);
}

TEST(ParseCount, RefusesWhatIsNotAPositiveIntThatFits) {
  for (const char* text :
       {"", "k", "0", "-5", "1.5", "1.5K", "32kb", "1e3", "nan", "inf", "2147483648", "2048M"}) {
    EXPECT_THROW(parse_count(text, "flag"), Error) << text;
  }
}

TEST(ParseLimit, AutoAndMinusOneLeaveItOpen) {
  EXPECT_EQ(parse_limit("auto", "flag"), std::nullopt);
  EXPECT_EQ(parse_limit("-1", "flag"), std::nullopt);
  EXPECT_EQ(parse_limit("1K", "flag"), 1024);
}

TEST(WithFullNames, ChangesNamesAndNeverValues) {
  std::string text;
  bool on = false;
  const std::vector<Flag> flags = {{"run-name", &text}, {"enforce-eager", &on}};
  EXPECT_THAT(with_full_names({"my_model", "--enforce_eager", "--run_name=a_b", "--run_name",
                               "--c_d", "--no_enforce-eager", "--", "--e_f"},
                              flags),
              testing::ElementsAre("my_model", "--enforce-eager", "--run-name=a_b", "--run-name",
                                   "--c_d", "--no-enforce-eager", "--", "--e_f"));
}

TEST(WithFullNames, TakesAliasesAndShortFormsThatFitOneFlag) {
  int count = 0;
  bool on = false;
  const std::vector<Flag> flags = {{"model", &count, "", {"model-path"}},
                                   {"model-len", &count, "", {"context-length"}},
                                   {"cache", &on, "", {"!disable-cache"}}};
  EXPECT_THAT(with_full_names(
                  {"--model", "--ca", "--model_p=a", "--con=1", "--disable", "--new_one"}, flags),
              testing::ElementsAre("--model", "--ca", "--model=a", "--model-len=1", "--no-cache",
                                   "--new_one"));
  EXPECT_THAT([&] { with_full_names({"--c"}, flags); },
              testing::ThrowsMessage<Error>(testing::StrEq("--c could be --cache or --model-len")));
}

TEST(WithFullNames, AShortFormMustFitJustOneOfOurOwnFlags) {
  std::string text;
  const Foreign ignored = {Foreign::Treatment::kIgnored, Foreign::Takes::kValue};
  const std::vector<Flag> flags = {{"server-port", &text},
                                   {"served-model-name", &text, "", {"serve"}},
                                   {"served-by", ignored},
                                   {"served-path", ignored}};
  EXPECT_THAT(
      with_full_names({"--serve=a", "--served=b", "--served-p=c"}, flags),
      testing::ElementsAre("--served-model-name=a", "--served-model-name=b", "--served-path=c"));
  EXPECT_THAT([&] { with_full_names({"--serv=a"}, flags); },
              testing::ThrowsMessage<Error>(
                  testing::StrEq("--serv could be --served-model-name or --server-port")));
}

}  // namespace
}  // namespace sailfin
