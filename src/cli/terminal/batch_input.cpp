#include "cli/terminal/batch_input.h"

#include <openssl/sha.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <filesystem>
#include <numeric>
#include <utility>

#include "core/error.h"

namespace sailfin::terminal {
namespace {

/// The start of a SHA-256, in big-endian words.
using Digest = std::array<std::uint64_t, 2>;

Digest digest_of(std::string_view text) {
  std::array<unsigned char, SHA256_DIGEST_LENGTH> bytes = {};
  SHA256(reinterpret_cast<const unsigned char*>(text.data()), text.size(), bytes.data());
  Digest digest = {};
  for (std::size_t i = 0; i < sizeof(digest); ++i) digest[i / 8] = digest[i / 8] << 8 | bytes[i];
  return digest;
}

/// The next line that is not blank, without the white space around it.
std::optional<std::string> read_filled_line(TextFile& file) {
  constexpr const char* kSpace = " \t";
  while (const std::optional<std::string> line = file.read_line()) {
    const std::size_t first = line->find_first_not_of(kSpace);
    if (first == std::string::npos) continue;
    return line->substr(first, line->find_last_not_of(kSpace) + 1 - first);
  }
  return std::nullopt;
}

std::string rereadable(std::string path) {
  if (path == "-") path = "/dev/stdin";
  std::error_code ignored;
  if (std::filesystem::is_other(path, ignored)) {
    fail("{} is a pipe or a device, and a batch is read twice; save it to a file first", path);
  }
  return path;
}

}  // namespace

BatchInput::BatchInput(std::string path) : path_(rereadable(std::move(path))), file_(path_) {
  scan();
  sort_by_digest();
}

std::optional<std::size_t> BatchInput::find(std::string_view id) const {
  constexpr int kHexadecimal = 16;
  Line wanted;
  const char* rest = std::from_chars(id.begin(), id.end(), wanted.digest, kHexadecimal).ptr;
  if (rest != id.end()) {
    std::from_chars(rest + 1, id.end(), wanted.twins);
    --wanted.twins;
  }
  const auto found = std::ranges::lower_bound(
      by_digest_, std::pair(wanted.digest, wanted.twins), {},
      [this](std::size_t index) { return std::pair(lines_[index].digest, lines_[index].twins); });
  if (found == by_digest_.end() || id_of(lines_[*found]) != id) return std::nullopt;
  return *found;
}

bool BatchInput::skip(std::size_t index) { return !std::exchange(lines_[index].is_skipped, true); }

std::optional<BatchInput::Item> BatchInput::next() {
  while (next_ < lines_.size()) {
    const Line& line = lines_[next_++];
    const std::optional<std::string> text = read_filled_line(file_);
    if (!text || digest_of(*text).front() != line.digest) {
      fail("line {} of {} changed during the run; run the command again", line.number, path_);
    }
    if (line.is_skipped) continue;
    BatchRequest request = read_request(*text);
    if (line.first_use > 0) {
      // Without the custom_id, the error cannot be taken for the first request's result.
      request = {.fault = BatchFault{"duplicate_custom_id",
                                     fmt::format("line {} has the custom_id '{}' too",
                                                 line.first_use, request.custom_id.value_or("")),
                                     "custom_id"}};
    }
    return Item{{id_of(line), line.number, request.custom_id}, std::move(request), line.digest};
  }
  return std::nullopt;
}

void BatchInput::scan() {
  TextFile file(path_);
  std::vector<std::pair<Digest, std::size_t>> custom_ids;
  std::optional<BatchFault> first_fault;
  bool has_request = false;
  while (const std::optional<std::string> text = read_filled_line(file)) {
    const BatchRequest request = read_request(*text);
    if (request.custom_id) custom_ids.emplace_back(digest_of(*request.custom_id), lines_.size());
    if (lines_.empty()) first_fault = request.fault;
    has_request = has_request || request.custom_id;
    lines_.push_back({.number = file.line_number(), .digest = digest_of(*text).front()});
  }
  if (first_fault && !has_request) {
    fail("{} is no batch file, which has a JSON object with a custom_id on each line; line {}: {}",
         path_, lines_.front().number, first_fault->message);
  }
  std::ranges::sort(custom_ids);
  for (std::size_t first = 0, i = 1; i < custom_ids.size(); ++i) {
    if (custom_ids[i].first == custom_ids[first].first) {
      lines_[custom_ids[i].second].first_use = lines_[custom_ids[first].second].number;
    } else {
      first = i;
    }
  }
}

void BatchInput::sort_by_digest() {
  by_digest_.resize(lines_.size());
  std::iota(by_digest_.begin(), by_digest_.end(), 0);
  std::ranges::stable_sort(by_digest_, {}, [this](std::size_t i) { return lines_[i].digest; });
  for (std::size_t i = 1; i < by_digest_.size(); ++i) {
    const Line& before = lines_[by_digest_[i - 1]];
    Line& line = lines_[by_digest_[i]];
    if (line.digest == before.digest) line.twins = before.twins + 1;
  }
}

std::string BatchInput::id_of(const Line& line) {
  return line.twins == 0 ? fmt::format("{:016x}", line.digest)
                         : fmt::format("{:016x}_{}", line.digest, line.twins + 1);
}

}  // namespace sailfin::terminal
