#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

namespace sailfin::tokenizing {

/// A compiled search over valid UTF-8. Copies are cheap, and threads may share one.
class Pattern {
 public:
  /// A stretch of text that is either one match or the gap between two.
  struct Segment {
    std::string_view text;
    bool is_match = false;
  };

  static Pattern literal(std::string_view text);
  /// Takes PCRE2's syntax. Throws Error for a malformed expression.
  static Pattern regex(std::string_view expression);

  /// The segments cover `text` in order. Throws RequestError if the search backtracks without end.
  std::vector<Segment> segments(std::string_view text) const;
  std::string replace(std::string_view text, std::string_view replacement) const;
  /// The groups that take part in the first match, counted from 0.
  std::vector<std::size_t> matching_groups(std::string_view text) const;

  /// What it was made from.
  const std::string& source() const;
  bool is_literal() const;

 private:
  struct Code;
  Pattern(std::string_view source, std::uint32_t options);

  std::shared_ptr<const Code> code_;
};

}  // namespace sailfin::tokenizing
