#include "ops/host_link.h"

#include <algorithm>
#include <cstdint>
#include <future>
#include <vector>

#include "backends/harness.h"
#include "sailfin/error.h"

namespace sailfin::harness {
namespace {

using HostLinkTest = OpTest;
using Word = std::int32_t;

constexpr int kPages = 9;

/// Planes of kPages pages, which lie one after another.
struct Planes {
  std::size_t page_words = 0;
  std::size_t count = 0;

  std::size_t words() const { return count * kPages * page_words; }
  StridedCopy page(Word* device, int page, std::byte* host) const {
    return {.device = reinterpret_cast<std::byte*>(device + page * page_words),
            .host = host,
            .width = page_words * sizeof(Word),
            .rows = count,
            .pitch = kPages * page_words * sizeof(Word)};
  }
};

TEST_P(HostLinkTest, PagesComeBackToOtherPlacesAndNothingElseChanges) {
  const std::vector<std::pair<int, int>> moves = {{0, 8}, {5, 0}, {8, 3}};
  for (const char* method : {"copy_method=0", "copy_method=1", "copy_method=2"}) {
    tune(method);
    const auto link = bench().device().create_host_link();
    for (const Planes planes : {Planes{8192, 6}, Planes{16, 1}, Planes{100, 3}}) {
      SCOPED_TRACE(testing::Message() << method << ", " << planes.page_words << " words");
      const std::vector<Word> values = random().permutation(static_cast<int>(planes.words()));
      std::vector<Word> expected(values.size(), -7);
      Word* source = bench().upload(values);
      Word* target = bench().upload(expected);
      bench().stream().synchronize();

      const std::size_t page_bytes = planes.words() / kPages * sizeof(Word);
      const Buffer host = link->pin(moves.size() * page_bytes).memory;
      std::vector<StridedCopy> saves;
      std::vector<StridedCopy> loads;
      for (std::byte* place = host.get(); const auto& [from, to] : moves) {
        saves.push_back(planes.page(source, from, place));
        loads.push_back(planes.page(target, to, place));
        place += page_bytes;
        for (std::size_t plane = 0; plane < planes.count; ++plane) {
          std::copy_n(&values[(plane * kPages + from) * planes.page_words], planes.page_words,
                      &expected[(plane * kPages + to) * planes.page_words]);
        }
      }
      std::async(std::launch::async, [&] {
        bench().device().attach_thread();
        link->to_host(saves);
      }).get();
      link->to_device(loads);
      EXPECT_EQ(bench().download(target, expected.size()), expected);
    }
  }
}

TEST_P(HostLinkTest, TakesPlanesThatAreMoreThanTwoGibibytesApart) {
  constexpr std::size_t kPitch = (std::size_t{2} << 30) + 4096;
  const std::vector<Word> values = random().permutation(2048);
  const std::size_t width = values.size() * sizeof(Word) / 2;
  const Buffer planes = bench().device().allocate(kPitch + width);
  const auto link = bench().device().create_host_link();
  const Buffer host = link->pin(2 * width).memory;
  std::ranges::copy(values, reinterpret_cast<Word*>(host.get()));
  const StridedCopy copy = {planes.get(), host.get(), width, 2, kPitch};
  link->to_device({&copy, 1});
  EXPECT_EQ(bench().download(reinterpret_cast<Word*>(planes.get() + kPitch), 1024),
            std::vector(values.begin() + 1024, values.end()));
}

TEST_P(HostLinkTest, AFailureToPinLeavesTheDeviceUsable) {
  EXPECT_THROW(bench().device().create_host_link()->pin(std::size_t{1} << 60), Error);
  const std::vector values = {1, 2, 3};
  EXPECT_EQ(bench().download(bench().upload(values), values.size()), values);
}

SAILFIN_ON_ALL_BACKENDS(HostLinkTest);

}  // namespace
}  // namespace sailfin::harness
