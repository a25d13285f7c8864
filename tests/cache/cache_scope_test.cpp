#include "cache/cache_scope.h"

#include <gtest/gtest.h>

namespace sailfin {
namespace {

TEST(CacheScopeTest, NoSaltOrNamePassesForAnotherScope) {
  const std::string adapted = CacheScope{.salt = "b", .lora_id = 1, .lora_name = "a"}.text();
  for (const CacheScope& scope : {CacheScope{},
                                  {"4:salt:"},
                                  {adapted},
                                  {"@"},
                                  {"", 1, "ab"},
                                  {"b", 1, "a"},
                                  {"@:", 12, "3:@"}}) {
    const std::string text = scope.text();
    const CacheScope read = CacheScope::parse(text);
    EXPECT_EQ(read.salt, scope.salt);
    EXPECT_EQ(read.lora_id, scope.lora_id);
    EXPECT_EQ(read.lora_name, scope.lora_name);
  }
}

}  // namespace
}  // namespace sailfin
