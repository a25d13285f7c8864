#include "server/anthropic/turn_reader.h"

#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <string>
#include <string_view>
#include <utility>

#include "core/error.h"
#include "text/template/json_value.h"

namespace sailfin::anthropic {
namespace {

enum class Role : std::uint8_t { kUser, kAssistant, kSystem };

Role role_of(const JsonField& turn) {
  return turn["role"].choose<Role>(
      {{"user", Role::kUser}, {"assistant", Role::kAssistant}, {"system", Role::kSystem}});
}

[[noreturn]] void refuse_block(const JsonField& block, std::string_view supported) {
  block["type"].refuse(fmt::format("'{:.40}' is not supported here, where a block must be {}",
                                   block["type"].text(), supported));
}

std::string text_of(const JsonField& content) {
  std::string text = content.is_text() ? content.text() : "";
  for (const JsonField& block : blocks_of(content)) {
    if (block["type"].text() != "text") refuse_block(block, "text");
    add_line(text, block["text"].text());
  }
  return text;
}

bool is_media(const JsonField& block) {
  const std::string& type = block["type"].text();
  if (type != "document") return type == "image";
  const std::string& source = block["source"]["type"].text();
  return source != "text" && source != "content";
}

std::string url_of(const JsonField& source) {
  const bool is_inline = source["type"].choose<bool>({{"base64", true}, {"url", false}});
  return is_inline ? "data:;base64," + source["data"].text() : source["url"].text();
}

/// What a user or a tool gives the model to read.
std::string reading_of(const JsonField& block, ImageSources* images) {
  const std::string& type = block["type"].text();
  if (type == "text") return block["text"].text();
  if (type == "image") {
    if (images == nullptr) block.refuse("is an image, but this model is served without images");
    images->push_back({.url = url_of(block["source"])});
    return {kImageMark};
  }
  if (is_media(block)) block.refuse("is a PDF, but no model is served with those");
  if (type != "document" && type != "search_result") {
    refuse_block(block, "text, image, document, search_result or a user's tool_result");
  }
  if (block.object("citations") != nullptr && block["citations"].boolean("enabled") == true) {
    block["citations"].refuse("is not supported: leave it out");
  }
  std::string text = block.text("title").value_or("");
  add_line(text, block.text("context").value_or(""));
  const JsonField source = block["source"];
  if (type == "search_result") {
    add_line(text, source.text());
    add_line(text, text_of(block["content"]));
  } else {
    add_line(text,
             source.text("type") == "text" ? source["data"].text() : text_of(source["content"]));
  }
  return text;
}

Message read_result(const JsonField& result, ImageSources* images) {
  const JsonField content = result["content"];
  std::string text = content.is_text() ? content.text() : "";
  for (const JsonField& block : blocks_of(content)) {
    if (block["type"].text() == "tool_reference") {
      add_line(text, fmt::format("You can now call {}.", block["tool_name"].text()));
    } else if (is_media(block) && (images == nullptr || block["type"].text() != "image")) {
      add_line(text, note_in_place_of(block["type"].text()));
    } else {
      add_line(text, reading_of(block, images));
    }
  }
  // No template has a place for this.
  if (result.boolean("is_error") == true || result.text("status") == "failed") {
    text.insert(0, "Error: ");
  }
  return {.role = "tool", .content = std::move(text), .call_id = result["tool_use_id"].text()};
}

/// Neighbouring turns of one role are one turn.
Message& turn_of(const char* role, std::vector<Message>& messages) {
  if (messages.empty() || messages.back().role != role) messages.push_back({.role = role});
  return messages.back();
}

void add_user_turn(const JsonField& content, std::vector<Message>& messages, ImageSources* images) {
  std::string text = content.is_text() ? content.text() : "";
  bool has_results = false;
  const std::vector<JsonField> blocks = blocks_of(content);
  const auto is_result = [](const JsonField& block) {
    return block["type"].text() == "tool_result";
  };
  // The results come first, and so must their images.
  for (const JsonField& block : blocks) {
    if (!is_result(block)) continue;
    messages.push_back(read_result(block, images));
    has_results = true;
  }
  for (const JsonField& block : blocks) {
    if (!is_result(block)) add_line(text, reading_of(block, images));
  }
  if (!has_results || !text.empty()) add_line(turn_of("user", messages).content, text);
}

void add_assistant_turn(const JsonField& content, Message& turn) {
  if (content.is_text()) add_line(turn.content, content.text());
  for (const JsonField& block : blocks_of(content)) {
    const std::string& type = block["type"].text();
    if (type == "text") {
      add_line(turn.content, block["text"].text());
    } else if (type == "thinking") {
      add_line(turn.reasoning ? *turn.reasoning : turn.reasoning.emplace(),
               block["thinking"].text());
    } else if (type == "tool_use") {
      const Json* input = block.object("input");
      turn.calls.push_back({.id = block["id"].text(),
                            .name = block["name"].text(),
                            .arguments = input != nullptr ? jinja::spaced_json(*input) : ""});
    } else if (type != "redacted_thinking") {
      refuse_block(block, "text, thinking, redacted_thinking or tool_use");
    }
  }
}

/// Claude Code opens its system prompt with a line for Anthropic's accounts, whose hash varies.
std::string_view without_billing_header(std::string_view text) {
  if (!text.starts_with("x-anthropic-billing-header")) return text;
  const std::size_t end = text.find('\n');
  return end == std::string_view::npos ? "" : text.substr(end + 1);
}

std::string system_text_of(const JsonField& content, bool may_change_tools) {
  std::string text(content.is_text() ? without_billing_header(content.text()) : "");
  for (const JsonField& block : blocks_of(content)) {
    const std::string& type = block["type"].text();
    if (type == "text") {
      add_line(text, without_billing_header(block["text"].text()));
    } else if (!may_change_tools) {
      refuse_block(block, "text");
    } else if (type != "tool_addition" && type != "tool_removal") {
      refuse_block(block, "text, tool_addition or tool_removal");
    }
  }
  return text;
}

bool is_cleared_by_user(const JsonField& turn) {
  const JsonField moment = turn["clear_at"];
  return moment.is_present() &&
         moment.choose<bool>({{"next_user_message", true}, {"never", false}});
}

void add_system_text(std::string_view text, std::vector<Message>& messages) {
  if (!text.empty()) add_line(turn_of("system", messages).content, text);
}

/// Agents add reminders as they go. At the front of the prompt, each would cost the whole
/// conversation its prefix cache, and so would a user's turn where templates then drop reasoning.
void add_reminder(std::string_view text, std::vector<Message>& messages) {
  if (text.empty()) return;
  Message& last = messages.back().role == "tool" ? messages.back() : turn_of("user", messages);
  add_line(last.content, fmt::format("<system-reminder>\n{}\n</system-reminder>", text));
}

}  // namespace

std::vector<JsonField> blocks_of(const JsonField& content) {
  if (!content.is_present() || content.is_text()) return {};
  content.require(content.is_array(), "a string or an array of blocks");
  return content.items();
}

std::vector<Message> read_turns(const JsonField& fields, const ChatStyle& style,
                                ImageSources* images) {
  const std::vector<JsonField> turns = fields["messages"].items();
  auto users_ahead = std::ranges::count(turns, Role::kUser, role_of);
  if (users_ahead == 0) reject("messages", "messages must hold at least one message of the user");

  std::vector<Message> messages;
  bool has_answer = false;
  add_system_text(system_text_of(fields["system"], /*may_change_tools=*/false), messages);
  for (const JsonField& turn : turns) {
    const JsonField content = turn["content"];
    const Role role = role_of(turn);
    if (role == Role::kSystem) {
      const std::string text = system_text_of(content, /*may_change_tools=*/true);
      if (is_cleared_by_user(turn) && users_ahead > 0) continue;
      (has_answer && style.hoists_system ? add_reminder : add_system_text)(text, messages);
    } else if (!content.is_present()) {
      content.refuse("is required");
    } else if (role == Role::kUser) {
      add_user_turn(content, messages, images);
      --users_ahead;
    } else {
      add_assistant_turn(content, turn_of("assistant", messages));
      has_answer = true;
    }
  }
  return messages;
}

}  // namespace sailfin::anthropic
