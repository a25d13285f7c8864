#include "engine/memory/memory_plan.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <string>

#include "sailfin/error.h"

namespace sailfin {
namespace {

using ::testing::HasSubstr;

constexpr std::size_t kGiB = std::size_t{1} << 30;
/// As in Llama 3.1 8B.
constexpr std::size_t kTokenBytes = std::size_t{128} << 10;
constexpr int kPageSize = 64;
constexpr int kPagesPerGiB = 128;
constexpr int kReservedPages = kPagesPerGiB / 2;

CacheSpec spec_of(std::size_t token_bytes = kTokenBytes, int window = 0) {
  return {std::vector<CacheNeed>{{window, {token_bytes}}}, kPageSize, 131072};
}

Settings settings_for(int max_length, bool is_length_fixed, double utilization = 0.75) {
  return {.page_size = kPageSize,
          .max_length = max_length,
          .is_length_fixed = is_length_fixed,
          .memory_utilization = utilization};
}

/// 80 GiB, of which the model takes 16.
MemoryUse gpu(std::size_t free_gib) {
  return {.device = DeviceKind::kCuda,
          .before = {.total = 80 * kGiB, .available = free_gib * kGiB},
          .after = {.total = 80 * kGiB, .available = (free_gib - 16) * kGiB}};
}

MemoryUse cpu(std::size_t free_gib) {
  return {.after = {.total = 64 * kGiB, .available = free_gib * kGiB}};
}

void expect_refusal(const Settings& settings, const MemoryUse& use, const std::string& words) {
  try {
    plan_cache(settings, {spec_of()}, use);
    ADD_FAILURE() << "no error with: " << words;
  } catch (const Error& error) {
    EXPECT_NE(std::string(error.what()).find(words), std::string::npos) << error.what();
  }
}

TEST(MemoryPlan, TheCacheGetsWhatTheModelLeavesOfTheShare) {
  const auto pages = [](std::size_t free_gib) {
    return plan_cache(settings_for(4096, false), {spec_of()}, gpu(free_gib)).blocks;
  };
  EXPECT_EQ(pages(80), (60 - 16) * kPagesPerGiB - kReservedPages);
  EXPECT_EQ(pages(65), pages(80)) << "another process does not count against the share";
  EXPECT_EQ(pages(30), (30 - 16) * kPagesPerGiB - kReservedPages);
}

TEST(MemoryPlan, TheContextShrinksToFitUnlessItWasAskedFor) {
  EXPECT_EQ(plan_cache(settings_for(131072, false), {spec_of()}, gpu(17)).max_length, 4096);
  expect_refusal(settings_for(131072, true), gpu(17), "131072, but the KV cache holds only 4096");
  expect_refusal(settings_for(131072, false, 0.1), gpu(80), "raise --gpu-memory-utilization");
}

TEST(MemoryPlan, AWindowLetsTheContextOutgrowTheCache) {
  const auto longest = [](int window) {
    return plan_cache(settings_for(131072, false), {spec_of(kTokenBytes, window)}, gpu(17))
        .max_length;
  };
  EXPECT_EQ(longest(2048), 131072);
  EXPECT_EQ(longest(8192), 4096);
}

TEST(MemoryPlan, ACpuIsModestUnlessTheContextNeedsMore) {
  EXPECT_EQ(plan_cache(settings_for(131072, false), {spec_of()}, cpu(60)).max_length, 32768);
  EXPECT_EQ(plan_cache(settings_for(131072, false), {spec_of()}, cpu(2)).max_length, 8192);
  EXPECT_EQ(plan_cache(settings_for(131071, true), {spec_of()}, cpu(60)).blocks, 2048);
  expect_refusal(settings_for(131072, true), cpu(8), "free some memory");
}

TEST(MemoryPlan, AnOverrideWinsIfItFits) {
  Settings settings = settings_for(4096, true, 0.1);
  settings.blocks = 100;
  EXPECT_EQ(plan_cache(settings, {spec_of()}, gpu(80)).blocks, 100);
  settings.blocks = 10;
  expect_refusal(settings, gpu(80), "raise --num-gpu-blocks-override");
  settings.blocks = 65 * kPagesPerGiB;
  expect_refusal(settings, gpu(80), "needs 65.0 GiB, but only 64.0 GiB is free");
}

TEST(MemoryPlan, CacheSlotsOfATinyModelStayWithin32Bits) {
  Settings settings = settings_for(4096, false);
  EXPECT_LT(plan_cache(settings, {spec_of(4)}, gpu(80)).blocks, (1U << 31) / kPageSize);
  settings.blocks = (1U << 31) / kPageSize;
  EXPECT_THROW(plan_cache(settings, {spec_of(4)}, gpu(80)), Error);
}

/// What check_steps_fit says of 16 GiB of weights and 1 MiB for each row, or nothing.
std::string verdict_on(int rows, Settings settings, DeviceKind device = DeviceKind::kCuda) {
  settings.limits = {.rows = rows, .sequences = 512};
  try {
    check_steps_fit(settings, {spec_of()}, device, gpu(80).before, [](const StepLimits& limits) {
      EXPECT_LE(limits.sequences, limits.rows);
      EXPECT_LE(limits.rows, 2 * 64 * 1024);
      return 16 * kGiB + limits.rows * (kGiB / 1024);
    });
    return "";
  } catch (const Error& error) {
    return error.what();
  }
}

void expect_most_rows(int most, const Settings& settings, DeviceKind device = DeviceKind::kCuda) {
  const auto advice = HasSubstr("--max-num-batched-tokens to " + std::to_string(most) + " ");
  EXPECT_EQ(verdict_on(most, settings, device), "");
  EXPECT_THAT(verdict_on(most + 1, settings, device), advice);
  EXPECT_THAT(verdict_on(INT32_MAX, settings, device), advice);
}

TEST(MemoryPlan, AStepTooLargeIsRefusedWithTheLargestThatLeavesACache) {
  // In MiB, and so in rows.
  constexpr int kMargins = 512 + 256;
  constexpr int kPage = 8;
  constexpr int kContext = 16 * 1024;
  expect_most_rows((60 - 16) * 1024 - kMargins - kPage, settings_for(131072, false));
  expect_most_rows((60 - 16) * 1024 - kMargins - kContext, settings_for(131072, true));
  expect_most_rows((80 - 16) * 1024 - kContext, settings_for(131072, true), DeviceKind::kCpu);
  Settings overridden = settings_for(4096, true);
  overridden.blocks = 100;
  expect_most_rows((80 - 16) * 1024 - 256 - 100 * kPage, overridden);
}

TEST(MemoryPlan, StepsAreNotBlamedIfNoneIsSmallEnough) {
  EXPECT_EQ(verdict_on(8192, settings_for(4096, false, 0.1)), "");
}

}  // namespace
}  // namespace sailfin
