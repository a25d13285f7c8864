#pragma once

// For text that arrives in pieces, where a marker may be cut anywhere.

#include <algorithm>
#include <cstdint>
#include <string>
#include <string_view>

namespace sailfin {

inline constexpr std::string_view kSpaces = " \t\r\n";

/// Whether text that may yet grow is what is looked for.
enum class Match : std::uint8_t { kNo, kSoFar, kYes };

inline bool is_space(char byte) { return kSpaces.find(byte) != std::string_view::npos; }

inline std::string_view without_leading_spaces(std::string_view text) {
  return text.substr(std::min(text.find_first_not_of(kSpaces), text.size()));
}

inline std::string_view without_trailing_spaces(std::string_view text) {
  return text.substr(0, text.find_last_not_of(kSpaces) + 1);
}

inline std::string_view trimmed(std::string_view text) {
  return without_leading_spaces(without_trailing_spaces(text));
}

/// Whether more text could make `text` begin with `marker`, though it does not yet.
inline bool may_become(std::string_view text, std::string_view marker) {
  return text.size() < marker.size() && marker.starts_with(text);
}

/// Removes `marker` from the front of `text`, if it is there.
inline bool consume(std::string_view& text, std::string_view marker) {
  if (marker.empty() || !text.starts_with(marker)) return false;
  text.remove_prefix(marker.size());
  return true;
}

/// How much comes before `marker`, or before a start of it at the end of `text`.
inline std::size_t size_before(std::string_view text, std::string_view marker, bool is_last) {
  std::size_t end = marker.empty() ? text.size() : text.find(marker);
  if (end == std::string_view::npos) {
    end = is_last ? text.size() : text.size() - std::min(text.size(), marker.size() - 1);
    while (end < text.size() && !may_become(text.substr(end), marker)) ++end;
  }
  return end;
}

/// Removes that much, and returns it.
inline std::string_view take_until(std::string_view& text, std::string_view marker, bool is_last) {
  const std::string_view before = text.substr(0, size_before(text, marker, is_last));
  text.remove_prefix(before.size());
  return before;
}

/// The same for whichever of `markers` comes first. It looks no further than that one, so taking
/// a text apart stays linear even if another marker never comes.
template <typename Markers>
std::string_view take_until_any(std::string_view& text, const Markers& markers, bool is_last) {
  std::size_t end = 0;
  const auto is_here = [&](std::string_view marker) {
    return !marker.empty() && marker[0] == text[end] &&
           (text.substr(end).starts_with(marker) ||
            (!is_last && may_become(text.substr(end), marker)));
  };
  while (end < text.size() && std::ranges::none_of(markers, is_here)) ++end;
  const std::string_view before = text.substr(0, end);
  text.remove_prefix(end);
  return before;
}

/// Passes text on, but drops the white space that templates put around a marker.
class SpaceTrimmer {
 public:
  void write(std::string_view text, std::string& target) {
    if (follows_marker_) text = without_leading_spaces(text);
    const std::size_t solid = without_trailing_spaces(text).size();
    if (solid > 0) {
      flush(target);
      target += text.substr(0, solid);
      follows_marker_ = false;
    }
    held_ += text.substr(solid);
  }

  void meet_marker() {
    held_.clear();
    follows_marker_ = true;
  }

  void flush(std::string& target) {
    target += held_;
    held_.clear();
  }

 private:
  std::string held_;
  bool follows_marker_ = false;
};

}  // namespace sailfin
