#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

namespace sailfin {

/// Reads text however an editor or a shell saved it: as UTF-8, or as UTF-16 with a byte-order
/// mark, and with any line ends. What comes out has no mark, is UTF-8, and ends its lines with LF.
/// Bytes that are not UTF-16 pass unchecked. All methods throw Error, naming the file.
class TextFile {
 public:
  explicit TextFile(const std::filesystem::path& path);
  static TextFile standard_input();
  TextFile(const TextFile&) = delete;
  TextFile& operator=(const TextFile&) = delete;
  ~TextFile();

  /// Without its end. It waits for no more of a pipe than that line.
  std::optional<std::string> read_line();
  std::string read_rest();

  /// Of the line that was read last, from 1.
  std::int64_t line_number() const { return line_number_; }

 private:
  TextFile(int descriptor, std::string name);

  /// Adds to `text_`. False at the end of the file.
  bool read_more();
  void choose_encoding();
  void decode_utf16();
  void append_text(std::string_view text);
  [[noreturn]] void fail_as_utf16() const;

  std::string name_;
  int descriptor_;
  bool is_at_start_ = true;
  bool has_ended_ = false;
  /// iconv's state. Null for UTF-8.
  std::shared_ptr<void> converter_;
  /// Read, and not yet decoded.
  std::string bytes_;
  bool follows_return_ = false;
  std::string text_;
  /// The bytes of `text_` that were handed out.
  std::size_t taken_ = 0;
  std::int64_t line_number_ = 0;
};

}  // namespace sailfin
