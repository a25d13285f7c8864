#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "cli/terminal/local_api.h"
#include "cli/terminal/screen.h"
#include "core/json.h"

namespace sailfin::terminal {

/// What is unset is left to the server.
struct ChatSettings {
  std::string model;
  std::string system_prompt;
  std::optional<double> temperature;
  std::optional<double> top_p;
  std::optional<std::int64_t> top_k;
  std::optional<double> min_p;
  std::optional<double> repetition_penalty;
  std::optional<int> max_tokens;
};

/// A conversation, held as any client of /v1/chat/completions would hold it.
class ChatSession {
 public:
  /// Throws Error if the settings or the model allow no chat at all. Without a `context`, the
  /// server is left to refuse a conversation that is too long.
  ChatSession(LocalApi& api, Screen& screen, ChatSettings settings, std::optional<int> context);

  /// Shows the reply as it comes, until it ends or is interrupted. The oldest turns make room for
  /// it. Throws Error, and then leaves the conversation as it was, but for what was attached.
  void say(const std::string& message);
  /// Adds an image's file to the next message. Throws Error.
  void attach(const std::string& path);
  void clear() {
    turns_.clear();
    attached_.clear();
  }

 private:
  struct Turn {
    std::string question;
    /// Data URLs.
    std::vector<std::string> images;
    std::string reasoning;
    std::string answer;
  };

  Json messages_of(std::span<const Turn> turns, const Turn& next) const;
  Json request_for(const Json& messages) const;
  /// The first part of the response. Throws Error if it is a refusal.
  ResponsePart ask(const char* path, const Json& request);
  int room_after(const Json& messages);
  /// Gives the finish_reason, or nothing after an interruption.
  std::optional<std::string> stream_reply(const Json& request, Turn& turn);

  LocalApi& api_;
  Screen& screen_;
  ChatSettings settings_;
  bool knows_context_;
  int context_;
  std::vector<Turn> turns_;
  std::vector<std::string> attached_;
};

}  // namespace sailfin::terminal
