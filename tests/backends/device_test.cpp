#include <algorithm>
#include <cstdint>

#include "backends/harness.h"
#include "sailfin/error.h"

namespace sailfin::harness {
namespace {

using DeviceTest = OpTest;

TEST_P(DeviceTest, BuffersAreAligned) {
  for (const std::size_t bytes : {1, 100, 4097, 5'000'001}) {
    for (const Buffer& buffer :
         {bench().device().allocate(bytes), bench().device().allocate_host(bytes)}) {
      EXPECT_NE(buffer, nullptr);
      EXPECT_EQ(reinterpret_cast<std::uintptr_t>(buffer.get()) % 256, 0U) << bytes;
    }
  }
}

TEST_P(DeviceTest, RunningOutOfMemoryThrowsAndLeavesTheDeviceUsable) {
  EXPECT_THROW(bench().device().allocate(std::size_t{1} << 60), Error);
  const std::vector values = {1, 2, 3};
  EXPECT_EQ(bench().download(bench().upload(values), values.size()), values);
}

TEST_P(DeviceTest, ReportsItsMemory) {
  const MemoryStatus memory = bench().device().memory();
  EXPECT_GT(memory.available, 0U);
  EXPECT_LE(memory.available, memory.total);
}

TEST_P(DeviceTest, AnEventWaitsForCopiesAndZeroingInOrder) {
  std::vector<std::int32_t> values = random().permutation(100'000);
  const std::size_t bytes = values.size() * sizeof(values[0]);
  std::int32_t* first = bench().upload(values);
  auto* second = bench().poisoned<std::int32_t>(values.size());
  const Buffer host = bench().device().allocate_host(bytes);
  const auto event = bench().device().create_event();

  bench().stream().zero(first + 3, 5 * sizeof(*first));
  bench().stream().copy(second, first, bytes);
  bench().stream().copy(host.get(), second, bytes);
  bench().stream().record(*event);
  event->wait();

  std::fill_n(&values[3], 5, 0);
  EXPECT_TRUE(
      std::equal(values.begin(), values.end(), reinterpret_cast<std::int32_t*>(host.get())));
}

TEST_P(DeviceTest, RefusesAnOddHeadSize) {
  AttentionShape shape = {.query_heads = 4, .kv_heads = 2, .head_dim = 64, .page_size = 16};
  EXPECT_NO_THROW(bench().planner().check_support(bench().type(), shape));
  shape.head_dim = 63;
  EXPECT_THROW(bench().planner().check_support(bench().type(), shape), Error);
}

SAILFIN_ON_ALL_BACKENDS(DeviceTest);

}  // namespace
}  // namespace sailfin::harness
