#include "backends/cuda/plans/tuning.h"

#include <gtest/gtest.h>

#include "core/error.h"

namespace sailfin::cuda {
namespace {

TEST(TuningTest, AShapesOwnValueComesBeforeTheGeneralOne) {
  const Tuning tuning("gemm_split=2,gemm_split@4096x512=3");
  EXPECT_EQ(tuning.get("gemm_split", 4096, 512, 1), 3);
  EXPECT_EQ(tuning.get("gemm_split", 512, 4096, 1), 2);
  EXPECT_EQ(tuning.get("gemm_pair", 4096, 512, 7), 7);
}

TEST(TuningTest, RefusesWhatItWouldIgnore) {
  for (const char* text : {"gemm_slpit=2", "portable", "portable=", "portable=1x", "cublas=-1"}) {
    EXPECT_THROW(Tuning{text}, Error) << text;
  }
}

}  // namespace
}  // namespace sailfin::cuda
