#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "chat/tool.h"
#include "core/json.h"

/// What a file in chat/formats describes.
namespace sailfin {

struct ReasoningFormat {
  /// For --reasoning-parser, as in vLLM and SGLang.
  std::vector<std::string_view> names;
  std::string_view open;
  std::string_view close;
  /// A model has the format if `close` is one token, or if its template writes this for a call.
  std::string_view sign;
  /// If its templates take "enabled", "adaptive" or "disabled" in place of `enable_thinking`.
  std::string_view mode_variable;
  /// What its models are told in place of efforts that they do not know. If "none" is among them,
  /// they always reason.
  std::map<std::string_view, std::string_view> efforts;
  /// It is content, and begins with `open` even if the prompt has written that.
  bool stays_in_content = false;
  /// As Reasoning::has_channels. `close` then tells nothing about a model.
  bool has_channels = false;
  /// If set, it puts around a structural tag's format what the model writes around an answer.
  Json (*answer)(const Json& format) = nullptr;
};

/// Reads one tool call in one syntax, a byte at a time.
class CallReader {
 public:
  enum class Status : std::uint8_t { kReading, kDone, kBroken };

  virtual ~CallReader() = default;

  /// The byte that breaks a call is no part of it.
  virtual Status push(char byte) = 0;
  /// The reply has ended within a call that has its name.
  virtual void finish() {}

  /// Stays empty until the text is surely a call, and then does not change.
  std::string name;
  /// JSON. The caller may take it away as it grows, once there is a name.
  std::string arguments;
};

struct ToolRule {
  const Tool* tool = nullptr;
  /// If not, any arguments will do.
  bool follows_schema = false;
};

/// Which calls a constraint allows.
struct CallRules {
  /// At least one.
  std::vector<ToolRule> tools;
  bool is_single = false;
};

struct CallFormat {
  /// For --tool-call-parser, as in vLLM and SGLang.
  std::vector<std::string_view> names;
  /// A model has the format if its template writes this, white space aside, for a call of `probe`
  /// with the arguments {"key": "value"}.
  std::string_view sign;
  /// For the system message, if the template does not say how to call a tool.
  std::string_view instruction;

  /// A block of calls lies between `open` and `close`, with `separators` and white space among
  /// them.
  std::string_view open;
  std::string_view close;
  std::string_view separators;
  // Calls without `open` count only if they name one of the tools. They may begin the reply, or
  // be known anywhere by how they start.
  bool may_begin_reply = false;
  std::string_view bare_start;
  /// If the model knows only ids of so many letters and digits.
  std::size_t id_length = 0;
  /// If the model writes ids itself, and so would copy the form of others: what to show it in place
  /// of that of the conversation's call number `index`.
  std::string (*id_in_prompt)(std::string_view name, int index) = nullptr;
  /// A token that hands over to the tools. It ends a reply even if the model's config forgets it.
  std::string_view stop;
  /// Each of these bytes ends a tool's name.
  std::string_view after_name;
  /// A call is a message of Harmony, and so needs no reader.
  bool has_channels = false;

  /// For a call that begins with the byte `first`. `tools` outlives the reader.
  std::unique_ptr<CallReader> (*reader_for)(char first, const Tools& tools) = nullptr;

  // These two give the format of a structural tag.
  /// One or more calls, and nothing else.
  Json (*calls)(const CallRules& rules) = nullptr;
  /// Any text, in which whatever begins a call must go on as one.
  Json (*text_with_calls)(const CallRules& rules) = nullptr;
};

/// What to look for in the replies to one request. Either format may be null.
struct ReplyFormat {
  const ReasoningFormat* reasoning = nullptr;
  /// The prompt has opened it.
  bool is_reasoning_open = false;
  /// The prompt has closed it, or has begun the answer.
  bool is_reasoning_over = false;
  /// If not, it is content, with its markers.
  bool separates_reasoning = true;

  const CallFormat* calls = nullptr;
  /// Must be set with `calls`.
  std::shared_ptr<const Tools> tools;
  /// If not, calls after the first are dropped.
  bool allows_parallel_calls = true;
  /// Once content has begun, all the rest is content: a constrained answer may quote a call.
  bool has_calls_or_content = false;
};

}  // namespace sailfin
