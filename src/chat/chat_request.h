#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "chat/prompt_tokens.h"
#include "chat/tool.h"
#include "sailfin/request.h"
#include "text/template/messages.h"

namespace sailfin {

struct ToolChoice {
  enum class Mode : std::uint8_t { kAuto, kNone, kRequired };

  Mode mode = Mode::kAuto;
  /// With kRequired: the tool that must be called, once.
  std::optional<std::string> name;
  bool allows_parallel_calls = true;
};

inline constexpr auto kReasoningEfforts =
    std::to_array<std::string_view>({"none", "minimal", "low", "medium", "high", "xhigh", "max"});

/// With kAdaptive, the model decides whether to reason.
enum class ReasoningMode : std::uint8_t { kEnabled, kAdaptive, kDisabled };

/// A chat to be continued, in the terms of no protocol and no model.
struct ChatRequest {
  /// Where the prompt ends.
  enum class Ending : std::uint8_t { kInNewTurn, kInFinalMessage, kAfterFinalMessage };

  /// At least one.
  std::vector<Message> messages;
  /// Those that the messages have marks for.
  ImageSources images;
  Ending ending = Ending::kInNewTurn;
  Tools tools;
  ToolChoice tool_choice;
  /// Jinja, in place of the model's template; or empty.
  std::string own_template;
  /// An object of further variables for the template, or null.
  std::shared_ptr<const Json> template_variables;

  // The template decides what these two mean.
  std::optional<ReasoningMode> reasoning_mode;
  std::optional<std::string> reasoning_effort;
  std::optional<std::int64_t> reasoning_budget;
  /// If not, the reasoning stays in the content, with its markers.
  bool separates_reasoning = true;

  /// The template writes the special tokens that it wants.
  Tokenizing tokenizing = {.add_special_tokens = false};
  /// Its constraint is for the answer alone, and leaves the model free to reason and to call tools.
  SamplingParams sampling;
};

}  // namespace sailfin
