#include "core/text_file.h"

#include <fcntl.h>
#include <iconv.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <string_view>
#include <system_error>
#include <utility>

#include "core/error.h"

namespace sailfin {
namespace {

using namespace std::string_view_literals;

constexpr std::size_t kChunkBytes = 1 << 16;
constexpr std::string_view kUtf8Mark = "\xEF\xBB\xBF";

[[noreturn]] void fail_to_read(const std::string& name) {
  fail("cannot read {}: {}", name, std::generic_category().message(errno));
}

/// Much of UTF-16 is valid UTF-8 as well, and would be read as nonsense. But the end of its first
/// line has a zero byte on one side.
bool first_line_has_zero(std::string_view bytes) {
  const std::size_t end = std::min(bytes.find('\n'), bytes.size());
  return bytes.substr(0, end + 2).find('\0') != std::string_view::npos;
}

}  // namespace

TextFile::TextFile(const std::filesystem::path& path)
    : TextFile(open(path.c_str(), O_RDONLY | O_CLOEXEC), path.string()) {}

TextFile::TextFile(int descriptor, std::string name)
    : name_(std::move(name)), descriptor_(descriptor) {
  if (descriptor_ < 0) fail_to_read(name_);
}

TextFile TextFile::standard_input() { return {dup(STDIN_FILENO), "the standard input"}; }

TextFile::~TextFile() { close(descriptor_); }

std::optional<std::string> TextFile::read_line() {
  std::size_t end = text_.find('\n', taken_);
  while (end == std::string::npos) {
    text_.erase(0, std::exchange(taken_, 0));
    const std::size_t searched = text_.size();
    if (!read_more()) {
      if (text_.empty()) return std::nullopt;
      text_ += '\n';
    }
    end = text_.find('\n', searched);
  }
  ++line_number_;
  const std::size_t start = std::exchange(taken_, end + 1);
  return text_.substr(start, end - start);
}

std::string TextFile::read_rest() {
  text_.erase(0, std::exchange(taken_, 0));
  while (read_more()) {
  }
  return std::exchange(text_, {});
}

bool TextFile::read_more() {
  if (has_ended_) return false;
  const std::size_t kept = bytes_.size();
  bytes_.resize(kept + kChunkBytes);
  const ssize_t count = TEMP_FAILURE_RETRY(read(descriptor_, &bytes_[kept], kChunkBytes));
  if (count < 0) fail_to_read(name_);
  bytes_.resize(kept + count);
  has_ended_ = count == 0;
  if (std::exchange(is_at_start_, false)) choose_encoding();
  if (converter_) {
    decode_utf16();
  } else {
    append_text(bytes_);
    bytes_.clear();
  }
  return !has_ended_;
}

void TextFile::choose_encoding() {
  if (bytes_.starts_with("\xFF\xFE\0\0"sv) || bytes_.starts_with("\0\0\xFE\xFF"sv)) {
    fail("{} is saved as UTF-32; save it as UTF-8", name_);
  }
  if (bytes_.starts_with(kUtf8Mark)) {
    bytes_.erase(0, kUtf8Mark.size());
    return;
  }
  if (!bytes_.starts_with("\xFF\xFE") && !bytes_.starts_with("\xFE\xFF")) {
    if (!first_line_has_zero(bytes_)) return;
    fail(
        "{} has no byte-order mark, so it must be UTF-8, but line 1 has zero bytes; save it as "
        "UTF-8",
        name_);
  }
  iconv_t converter = iconv_open("UTF-8", "UTF-16");
  if (reinterpret_cast<std::intptr_t>(converter) == -1) {
    fail("{} is saved as UTF-16, which this system cannot convert; save it as UTF-8", name_);
  }
  converter_.reset(converter, iconv_close);
}

void TextFile::decode_utf16() {
  std::string text(2 * bytes_.size(), '\0');
  char* source = bytes_.data();
  char* target = text.data();
  std::size_t unread = bytes_.size();
  std::size_t room = text.size();
  const bool has_stopped = iconv(converter_.get(), &source, &unread, &target, &room) != 0;
  // EINVAL is a character that the next chunk completes.
  const bool is_broken = has_stopped && (errno != EINVAL || has_ended_);
  append_text({text.data(), target});
  if (is_broken) fail_as_utf16();
  bytes_.erase(0, bytes_.size() - unread);
}

void TextFile::append_text(std::string_view text) {
  while (!text.empty()) {
    if (follows_return_ && text.front() == '\n') text.remove_prefix(1);
    const std::size_t end = text.find('\r');
    text_ += text.substr(0, end);
    follows_return_ = end != std::string_view::npos;
    if (!follows_return_) return;
    text_ += '\n';
    text.remove_prefix(end + 1);
  }
}

void TextFile::fail_as_utf16() const {
  fail("{} starts as UTF-16, but line {} is cut short or in another encoding; save it as UTF-8",
       name_, line_number_ + 1 + std::ranges::count(text_, '\n'));
}

}  // namespace sailfin
