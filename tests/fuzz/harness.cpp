#include "fuzz/harness.h"

#include <fmt/core.h>
#include <unistd.h>

#include <cstdint>
#include <cstdlib>
#include <fstream>
#include <random>

#include "core/log.h"

namespace sailfin::fuzz {
namespace {

struct ScratchFolder {
  ScratchFolder() { create_directories(path); }
  ~ScratchFolder() {
    std::error_code ignored;
    remove_all(path, ignored);
  }

  std::filesystem::path path =
      std::filesystem::temp_directory_path() / fmt::format("sailfin-fuzz-{}", getpid());
};

}  // namespace

Input::Input(std::string_view bytes) {
  for (std::size_t end = 0; (end = bytes.find(kSeparator)) != std::string_view::npos;) {
    parts_.push_back(bytes.substr(0, end));
    bytes.remove_prefix(end + kSeparator.size());
  }
  parts_.push_back(bytes);
}

std::string_view Input::operator[](std::size_t index) const {
  return index < parts_.size() ? parts_[index] : "";
}

void expect(bool holds, std::string_view claim) {
  if (holds) return;
  fmt::print(stderr, "This does not hold: {}\n", claim);
  std::abort();
}

std::vector<std::string_view> pieces_of(std::string_view text) {
  constexpr unsigned kLongestPiece = 12;
  std::minstd_rand random(std::hash<std::string_view>()(text));
  std::vector<std::string_view> pieces;
  do {
    std::size_t size = std::min<std::size_t>(random() % (kLongestPiece + 1), text.size());
    while (size < text.size() && (text[size] & 0xC0) == 0x80) ++size;
    pieces.push_back(text.substr(0, size));
    text.remove_prefix(size);
  } while (!text.empty());
  return pieces;
}

const std::filesystem::path& folder() {
  static const ScratchFolder kFolder;
  return kFolder.path;
}

void set_file(std::string_view name, std::string_view content) {
  const std::filesystem::path path = folder() / name;
  remove(path);
  if (content.empty()) return;
  std::ofstream file(path, std::ios::binary);
  expect((file << content).flush().good(), "a scratch file can be written");
}

}  // namespace sailfin::fuzz

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  using namespace sailfin;
  log_only_errors_on_this_thread();
  fuzz::accepts([&] { fuzz::run(fuzz::Input({reinterpret_cast<const char*>(data), size})); });
  return 0;
}
