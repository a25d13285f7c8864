#include "backends/cuda/plans/tuning.h"

#include <gtest/gtest.h>

#include <cstdlib>

#include "core/error.h"

namespace sailfin::cuda {
namespace {

TEST(TuningTest, AShapesOwnValueComesBeforeTheGeneralOne) {
  const Tuning tuning("gemm_split=2,gemm_split@4096x512=3");
  EXPECT_EQ(tuning.get("gemm_split", 4096, 512, 1), 3);
  EXPECT_EQ(tuning.get("gemm_split", 512, 4096, 1), 2);
  EXPECT_EQ(tuning.get("gemm_pair", 4096, 512, 7), 7);
}

TEST(TuningTest, ReadsVllmsSwitchForAtomicSums) {
  constexpr const char* kVariable = "VLLM_MARLIN_USE_ATOMIC_ADD";
  setenv(kVariable, "1", 1);
  EXPECT_EQ(Tuning::from_environment().get("atomic", 0), 1);
  setenv(kVariable, "0", 1);
  EXPECT_EQ(Tuning::from_environment().get("atomic", 1), 0);
  setenv(kVariable, "yes", 1);
  EXPECT_THROW(Tuning::from_environment(), Error);
  unsetenv(kVariable);
}

TEST(TuningTest, RefusesWhatItWouldIgnore) {
  for (const char* text : {"gemm_slpit=2", "portable", "portable=", "portable=1x", "cublas=-1"}) {
    EXPECT_THROW(Tuning{text}, Error) << text;
  }
}

}  // namespace
}  // namespace sailfin::cuda
