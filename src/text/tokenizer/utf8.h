#pragma once

#include <cstddef>
#include <string>
#include <string_view>

namespace sailfin::tokenizing {

struct Character {
  char32_t code = 0;
  /// In bytes. Zero where the text does not hold a valid character.
  std::size_t size = 0;
};

Character first_character(std::string_view text);
/// `text` must be valid UTF-8.
Character last_character(std::string_view text);
void append_character(std::string& text, char32_t code);
std::string to_utf8(char32_t code);
bool is_valid_utf8(std::string_view text);
// Both drop white space.
std::string_view trim_start(std::string_view text);
std::string_view trim_end(std::string_view text);

bool is_white_space(char32_t code);
bool is_letter_or_number(char32_t code);
/// White space or punctuation.
bool is_separator(char32_t code);

/// Turns a stream of bytes into valid UTF-8, with U+FFFD for what forms no character.
class Utf8Assembler {
 public:
  /// An unfinished character becomes one U+FFFD, or one for each of its bytes.
  explicit Utf8Assembler(bool replaces_each_byte) : replaces_each_byte_(replaces_each_byte) {}

  /// Appends to `text` the characters that `bytes` complete.
  void push(std::string_view bytes, std::string& text);
  /// Gives up on the unfinished character, if there is one.
  void flush(std::string& text);

 private:
  bool replaces_each_byte_;
  std::string unfinished_;
};

}  // namespace sailfin::tokenizing
