#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "sailfin/request.h"
#include "text/reply/channel_splitter.h"
#include "text/reply/scanning.h"

namespace sailfin {

/// Takes the reasoning off the front of a reply. Markers anywhere later are ordinary text.
class ReasoningSplitter {
 public:
  /// What has become certain. Text that may begin a marker is held back.
  struct Parts {
    /// Every byte, markers and white space included.
    std::string before_answer;
    /// The same without those.
    std::string reasoning;
    std::string answer;
  };

  /// `is_open` says that the prompt has opened the reasoning.
  ReasoningSplitter(Reasoning markers, bool is_open);

  Parts push(std::string_view text, bool is_last);
  bool is_within() const {
    if (channels_) return !is_over() && channels_->is_within_reasoning();
    return state_ == State::kReasoning || (state_ == State::kStart && is_open_);
  }
  /// Whether the reasoning has ended, or the reply has none.
  bool is_over() const { return state_ == State::kAfterReasoning || state_ == State::kAnswer; }

 private:
  enum class State : std::uint8_t { kStart, kReasoning, kAfterReasoning, kAnswer };

  Parts read_channels(std::string_view text, bool is_last);
  void read_start(std::string_view& text, bool is_last);
  void read_reasoning(std::string_view& text, bool is_last, std::string& reasoning);

  Reasoning markers_;
  bool is_open_;
  std::optional<ChannelSplitter> channels_;
  State state_ = State::kStart;
  std::string pending_;
  /// Those of `pending_` at the start, which need not be read again.
  std::size_t leading_spaces_ = 0;
  SpaceTrimmer trimmer_;
};

}  // namespace sailfin
