#include "options/compat/variables.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cstdlib>
#include <vector>

namespace sailfin {
namespace {

using testing::HasSubstr;
using testing::ThrowsMessage;

class VariablesTest : public testing::Test {
 protected:
  void set(const char* name, const char* value) {
    setenv(name, value, 1);
    names_.push_back(name);
  }
  void TearDown() override {
    for (const char* name : names_) unsetenv(name);
  }

 private:
  std::vector<const char*> names_;
};

TEST_F(VariablesTest, ASwitchTurnsItsOptionOnAndNeverOff) {
  const std::vector<std::pair<const char*, bool EngineOptions::*>> switches = {
      {"VLLM_BATCH_INVARIANT", &EngineOptions::deterministic},
      {"VLLM_TEST_ENABLE_EP", &EngineOptions::enable_expert_parallel},
      {"VLLM_MARLIN_USE_ATOMIC_ADD", &EngineOptions::use_atomic_add}};
  for (const auto& [name, option] : switches) {
    SCOPED_TRACE(name);
    set(name, "yes");
    EXPECT_THAT([] { with_foreign_variables({}); }, ThrowsMessage<Error>(HasSubstr(name)));
    set(name, "1");
    const EngineOptions on = with_foreign_variables({});
    EXPECT_TRUE(on.*option);
    set(name, "0");
    EXPECT_FALSE(with_foreign_variables({}).*option);
    EXPECT_TRUE(with_foreign_variables(on).*option);
  }
}

TEST_F(VariablesTest, FillOnlyTheOptionsThatAreUnset) {
  set("ATOM_TBO_PREFILL_MIN_TOKENS", "7");
  set("AITER_QUICK_REDUCE_QUANTIZATION", "INT4");
  set("AITER_QUICK_REDUCE_CAST_BF16_TO_FP16", "0");
  set("AITER_QUICK_REDUCE_MAX_SIZE_BYTES_MB", "2");
  const EngineOptions filled = with_foreign_variables({.enable_tbo = "all"});
  EXPECT_EQ(filled.tbo_prefill_min_tokens, 7);
  EXPECT_EQ(filled.all_reduce_quantization, "INT4");
  EXPECT_EQ(filled.all_reduce_in_float16, false);
  EXPECT_EQ(filled.all_reduce_max_mebibytes, 2);

  const EngineOptions own = with_foreign_variables({.enable_tbo = "all",
                                                    .all_reduce_quantization = "fp8",
                                                    .tbo_prefill_min_tokens = 9,
                                                    .all_reduce_in_float16 = true,
                                                    .all_reduce_max_mebibytes = 3});
  EXPECT_EQ(own.tbo_prefill_min_tokens, 9);
  EXPECT_EQ(own.all_reduce_quantization, "fp8");
  EXPECT_EQ(own.all_reduce_in_float16, true);
  EXPECT_EQ(own.all_reduce_max_mebibytes, 3);
}

}  // namespace
}  // namespace sailfin
