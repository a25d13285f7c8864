#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "text/reply/scanning.h"

namespace sailfin {

struct ReasoningTags {
  std::string_view open;
  std::string_view close;
};

inline constexpr ReasoningTags kThinkTags = {"<think>", "</think>"};
inline constexpr ReasoningTags kMiniMaxThinkTags = {"<mm:think>", "</mm:think>"};

/// Takes the reasoning off the front of a reply. Tags anywhere later are ordinary text.
class ReasoningSplitter {
 public:
  /// Some templates open the reasoning themselves, at the end of the prompt.
  ReasoningSplitter(const ReasoningTags& tags, bool is_open) : tags_(tags), is_open_(is_open) {}

  /// Appends to `reasoning`, and returns the text that is none.
  std::string push(std::string_view text, bool is_last, std::string& reasoning);

 private:
  enum class State : std::uint8_t { kStart, kReasoning, kAfterReasoning, kAnswer };

  void read_start(std::string_view& text, bool is_last);

  ReasoningTags tags_;
  bool is_open_;
  State state_ = State::kStart;
  std::string pending_;
  /// Those of `pending_` at the start, which need not be read again.
  std::size_t leading_spaces_ = 0;
  SpaceTrimmer trimmer_;
};

}  // namespace sailfin
