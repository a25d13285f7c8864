#include "checkpoint/tensors/mapped_file.h"

#include <gtest/gtest.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <fstream>
#include <string>
#include <thread>

#include "sailfin/error.h"

namespace sailfin {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t kSize = 1 << 18;

class MappedFileTest : public testing::Test {
 protected:
  MappedFileTest() { std::ofstream(path_) << std::string(kSize, 'x'); }
  ~MappedFileTest() override { fs::remove(path_); }

  const fs::path path_ = testing::TempDir() + "mapped-" + std::to_string(getpid());
};

std::size_t letters_in(const MappedFile& file) {
  return std::ranges::count(file.bytes(), std::byte{'x'});
}

/// Reads beyond the end of a file that no MappedFile has.
void fault_elsewhere() {
  const void* page = mmap(nullptr, 1, PROT_READ, MAP_SHARED, memfd_create("empty", 0), 0);
  _exit(*static_cast<const volatile char*>(page));
}

TEST_F(MappedFileTest, AnyThreadOutlivesATruncation) {
  const MappedFile file(path_);
  fs::resize_file(path_, kSize / 2);
  std::jthread([&] { EXPECT_EQ(letters_in(file), kSize / 2); }).join();
  EXPECT_TRUE(file.has_lost_bytes());
  EXPECT_THROW(file.check_unchanged(), Error);
}

TEST_F(MappedFileTest, AFileThatWasReplacedIsStillWhole) {
  const MappedFile file(path_);
  fs::remove(path_);
  std::ofstream(path_) << "another";
  EXPECT_EQ(letters_in(file), kSize);
  EXPECT_NO_THROW(file.check_unchanged());
}

TEST_F(MappedFileTest, AnotherFaultGoesWhereItWouldHave) {
  constexpr int kHandled = 7;
  const auto fault_under = [&](sighandler_t handler) {
    std::signal(SIGBUS, handler);
    const MappedFile file(path_);
    fault_elsewhere();
  };
  EXPECT_EXIT(fault_under(SIG_DFL), testing::KilledBySignal(SIGBUS), "");
  EXPECT_EXIT(fault_under([](int) { _exit(kHandled); }), testing::ExitedWithCode(kHandled), "");
}

}  // namespace
}  // namespace sailfin
