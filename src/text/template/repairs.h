#pragma once

#include <nlohmann/json.hpp>

#include <cstdint>
#include <string_view>
#include <vector>

#include "core/json.h"
#include "text/template/messages.h"

/// Ways to reshape a conversation that a template refuses or drops part of. None loses anything.
namespace sailfin {

/// All that a template is to show the model.
struct Chat {
  std::vector<Message> messages;
  /// These two are arrays of objects, or null.
  Json tools;
  Json documents;
  /// The template asks for calls within <tool_call>, so those that become text get that too.
  bool tags_calls = false;
  /// As in EngineInfo.
  std::string image_placeholder;
};

/// A set of repairs, with a bit for each. A higher bit takes a chat further from what was sent.
using Repairs = std::uint32_t;

Repairs all_repairs();

/// Returns those of `repairs` that changed anything.
Repairs repair(Chat& chat, Repairs repairs);

/// For a template that does not know the role.
void turn_developer_into_system(Chat& chat);

bool is_blank(std::string_view text);

/// Whether the names of users tell several apart.
bool has_several_speakers(const Chat& chat);

/// The object in a tool's definition that has its name.
Json& function_of(Json& tool);

}  // namespace sailfin
