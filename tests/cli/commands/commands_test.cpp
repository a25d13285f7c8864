#include "cli/commands/commands.h"

#include <gtest/gtest.h>

#include <set>

namespace sailfin {
namespace {

TEST(Commands, ForeignFlagsTakeNoSpellingOrShortFormFromOurOwn) {
  for (const Command& command : {serve_command(), bench_one_batch_command(),
                                 bench_throughput_command(), bench_serve_command()}) {
    std::set<std::string> own;
    std::set<std::string> foreign;
    for (const Flag& flag : command.flags) {
      auto& spellings = flag.foreign() != nullptr ? foreign : own;
      EXPECT_TRUE(spellings.insert("--" + flag.name).second) << flag.name;
      for (const std::string& alias : flag.aliases) {
        EXPECT_TRUE(spellings.insert(spelling_of_alias(alias)).second) << alias;
      }
    }
    for (const std::string& spelling : foreign) {
      const auto next = own.lower_bound(spelling);
      EXPECT_FALSE(next != own.end() && next->starts_with(spelling)) << spelling;
    }
  }
}

}  // namespace
}  // namespace sailfin
