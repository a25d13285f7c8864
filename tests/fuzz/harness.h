#pragma once

// A finding is a sanitizer's report, a broken expect(), an exception other than Error, or an input
// that takes too long or too much memory.

#include <cstddef>
#include <filesystem>
#include <string_view>
#include <vector>

#include "sailfin/error.h"

namespace sailfin::fuzz {

/// An input is several texts with this between them, so that seeds can be read and edited.
inline constexpr std::string_view kSeparator = "\n---\n";

class Input {
 public:
  explicit Input(std::string_view bytes);

  std::size_t size() const { return parts_.size(); }
  /// Empty past the last part.
  std::string_view operator[](std::size_t index) const;

 private:
  std::vector<std::string_view> parts_;
};

/// Each fuzzer defines it. It may throw Error.
void run(const Input& input);

void expect(bool holds, std::string_view claim);

/// Whether the action ran to its end, and threw no `Refusal`.
template <typename Refusal = Error, typename Action>
bool accepts(const Action& action) try {
  action();
  return true;
} catch (const Refusal&) {
  return false;
}

/// Cuts a text where a hash of it says, between characters. There is at least one piece.
std::vector<std::string_view> pieces_of(std::string_view text);

/// A model's folder, which lasts as long as the process.
const std::filesystem::path& folder();
/// Writes a file there, or removes it if there is no content.
void set_file(std::string_view name, std::string_view content);

}  // namespace sailfin::fuzz
