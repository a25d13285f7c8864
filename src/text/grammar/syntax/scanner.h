#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "core/error.h"
#include "core/json.h"
#include "text/grammar/automaton/expressions.h"

namespace sailfin::grammar {

struct Bounds {
  Count least = 0;
  Count most = kUnbounded;
};

/// A place in the source of a pattern or a grammar. Its methods throw Error, which says where.
class Scanner {
 public:
  explicit Scanner(std::string_view source);

  bool at_end() const { return rest_.empty(); }
  std::string_view rest() const { return rest_; }
  /// NUL at the end.
  char peek() const { return at_end() ? '\0' : rest_.front(); }
  bool sees(std::string_view text) const { return rest_.starts_with(text); }
  bool take(std::string_view text);
  void expect(std::string_view text);
  /// As many of these as there are.
  std::string_view take_any_of(std::string_view characters);
  /// Stops before `end`, or at the end of the source.
  std::string_view take_until(std::string_view end);
  Symbol take_character();
  /// Saturates at one below kUnbounded.
  std::optional<Count> take_count();
  Symbol take_hex(std::size_t least_digits, std::size_t most_digits);
  /// `?`, `*`, `+`, or counts in braces. Takes nothing if none is next.
  std::optional<Bounds> take_quantifier();
  /// A string or an object.
  Json take_json();

  template <typename... Args>
  [[noreturn]] void refuse(fmt::format_string<Args...> format, Args&&... args) const {
    fail("{} ({})", fmt::format(format, std::forward<Args>(args)...), place());
  }

 private:
  std::string place() const;

  std::string_view source_;
  std::string_view rest_;
};

}  // namespace sailfin::grammar
