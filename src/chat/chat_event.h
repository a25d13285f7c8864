#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace sailfin {

/// A piece of a chat reply. The pieces come in the order in which the model wrote them.
struct ChatEvent {
  enum class Kind : std::uint8_t {
    kReasoning,
    kContent,
    /// A call begins, and the text is the name of its tool.
    kCall,
    /// A piece of the JSON text of the latest call.
    kArguments,
  };

  Kind kind = Kind::kContent;
  /// Never empty.
  std::string text;
};

using ChatEvents = std::vector<ChatEvent>;

/// Text that continues the last event joins it.
inline void add_event(ChatEvents& events, ChatEvent::Kind kind, std::string_view text) {
  if (text.empty()) return;
  if (kind == ChatEvent::Kind::kCall || events.empty() || events.back().kind != kind) {
    events.push_back({.kind = kind});
  }
  events.back().text += text;
}

}  // namespace sailfin
