#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace sailfin {

/// In OpenAI's Harmony a reply is a run of messages, the first of which the prompt has begun:
///   <|start|>assistant<|channel|>commentary to=functions.f <|constrain|>json<|message|>{}<|call|>
namespace harmony {

inline constexpr std::string_view kStart = "<|start|>";
inline constexpr std::string_view kChannel = "<|channel|>";
inline constexpr std::string_view kConstrain = "<|constrain|>";
inline constexpr std::string_view kMessage = "<|message|>";
inline constexpr std::string_view kEnd = "<|end|>";
inline constexpr std::string_view kCall = "<|call|>";
inline constexpr std::string_view kReturn = "<|return|>";

inline constexpr std::string_view kAssistant = "<|start|>assistant";
inline constexpr std::string_view kAnalysis = "<|channel|>analysis<|message|>";
inline constexpr std::string_view kFunctions = "functions.";
/// No recipient has one of these.
inline constexpr std::string_view kAfterName = " \t\r\n<{";

/// Each of these ends a message of reasoning.
inline std::vector<std::string> boundaries() {
  return {std::string(kEnd), std::string(kCall), std::string(kReturn), std::string(kStart),
          std::string(kChannel)};
}

}  // namespace harmony

/// Takes a Harmony reply apart, in the same way however it is cut. Models garble a few headers in
/// a hundred, so nothing is an error, and text without a header is an answer.
class ChannelSplitter {
 public:
  struct Header {
    bool is_analysis = false;
    /// As written, such as "functions.f"; or empty.
    std::string recipient;

    bool is_reasoning() const { return is_analysis && recipient.empty(); }
  };

  /// Each byte of the reply is in one piece.
  struct Piece {
    enum class Kind : std::uint8_t { kHeader, kBody, kEnd };

    Kind kind = Kind::kBody;
    std::string text;
    /// Only of the first kind, whose text may be empty.
    Header header;
  };

  struct Options {
    /// The prompt has begun an answer.
    bool is_in_answer = false;
    /// All that follows the header of an answer is its text: a constrained one may quote markers.
    bool answer_is_last = false;
  };

  explicit ChannelSplitter(const Options& options);

  std::vector<Piece> push(std::string_view text, bool is_last);
  bool is_within_reasoning() const { return header_ && header_->is_reasoning(); }

 private:
  // These return false if they need more text.
  bool read_header(std::string_view& text, bool is_last, std::vector<Piece>& pieces);
  bool read_body(std::string_view& text, bool is_last, std::vector<Piece>& pieces);

  bool answer_is_last_;
  std::string pending_;
  /// That of the message whose body is being read.
  std::optional<Header> header_;
  // Of the JSON of a call.
  bool is_in_string_ = false;
  bool is_escaped_ = false;
};

}  // namespace sailfin
