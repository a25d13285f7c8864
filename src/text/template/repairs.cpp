#include "text/template/repairs.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <iterator>
#include <map>
#include <span>
#include <utility>

#include "text/template/json_value.h"
#include "text/template/unicode.h"

// Each repair returns whether it changed anything.
namespace sailfin {
namespace {

using Messages = std::vector<Message>;

bool is_system(const Message& message) { return message.role == "system"; }
bool is_user(const Message& message) { return message.role == "user"; }
bool is_result(const Message& message) { return message.role == "tool"; }
bool is_answer(const Message& message) {
  return message.role == "assistant" && message.calls.empty();
}
bool is_dialogue(const Message& message) {
  return is_user(message) || is_result(message) || message.role == "assistant";
}

void add_paragraph(std::string& text, std::string_view paragraph) {
  if (!text.empty() && !paragraph.empty()) text += "\n\n";
  text += paragraph;
}

void put_paragraph_first(std::string& text, std::string paragraph) {
  add_paragraph(paragraph, text);
  text = std::move(paragraph);
}

/// The results that follow the message at `place`.
std::span<Message> results_after(Messages& messages, std::size_t place) {
  const auto first = messages.begin() + place + 1;
  return {first, std::find_if_not(first, messages.end(), is_result)};
}

/// For each call, its result or null: the one with its id, or else the next that has no such call.
std::vector<Message*> pair_with_results(const std::vector<ToolCall>& calls,
                                        std::span<Message> results) {
  std::multimap<std::string_view, std::size_t> open;
  for (std::size_t i = 0; i < calls.size(); ++i) open.emplace(calls[i].id, i);
  std::vector<Message*> paired(calls.size());
  std::vector<Message*> others;
  for (Message& result : results) {
    const auto call = open.lower_bound(result.call_id);
    if (call == open.end() || call->first != result.call_id) {
      others.push_back(&result);
    } else {
      paired[call->second] = &result;
      open.erase(call);
    }
  }
  auto next = others.begin();
  for (Message*& result : paired) {
    if (result == nullptr && next != others.end()) result = *next++;
  }
  return paired;
}

bool fill(std::string& field, const std::string& value) {
  if (!field.empty()) return false;
  field = value;
  return true;
}

/// Gives tools the fields that the API lets a client leave out.
bool complete_tools(Chat& chat) {
  static const Json kDefaults = {
      {"description", ""}, {"parameters", {{"type", "object"}, {"properties", Json::object()}}}};
  bool has_changed = false;
  const auto complete = [&](Json& object, const Json& defaults) {
    if (!object.is_object()) return;
    for (const auto& [key, value] : defaults.items()) {
      if (!object[key].is_null()) continue;
      object[key] = value;
      has_changed = true;
    }
  };
  for (Json& tool : chat.tools) {
    complete(tool, {{"type", "function"}});
    Json& function = function_of(tool);
    complete(function, kDefaults);
    Json& parameters = function["parameters"];
    complete(parameters, kDefaults["parameters"]);
    if (!parameters.is_object()) continue;
    for (Json& property : parameters["properties"]) complete(property, {{"description", ""}});
  }
  return has_changed;
}

/// Gives calls and their results ids, and each result the name of its tool.
bool complete_calls(Chat& chat) {
  bool has_changed = false;
  int count = 0;
  for (std::size_t place = 0; place < chat.messages.size(); ++place) {
    std::vector<ToolCall>& calls = chat.messages[place].calls;
    if (calls.empty()) continue;
    const auto results = pair_with_results(calls, results_after(chat.messages, place));
    for (std::size_t i = 0; i < calls.size(); ++i) {
      if (results[i] != nullptr) fill(calls[i].id, results[i]->call_id);
      has_changed |= fill(calls[i].id, fmt::format("call{:05}", count++));
      if (results[i] == nullptr) continue;
      fill(results[i]->call_id, calls[i].id);
      fill(results[i]->name, calls[i].name);
      has_changed = true;
    }
  }
  return has_changed;
}

/// Mistral's templates take only ids of nine letters and digits.
bool shorten_ids(Chat& chat) {
  constexpr std::size_t kLength = 9;
  bool has_changed = false;
  const auto shorten = [&](std::string& id) {
    const auto is_plain = [](unsigned char byte) { return std::isalnum(byte) != 0; };
    if (id.empty() || (id.size() == kLength && std::ranges::all_of(id, is_plain))) return;
    id = fmt::format("{:016x}", std::hash<std::string>()(id)).substr(0, kLength);
    has_changed = true;
  };
  for (Message& message : chat.messages) {
    shorten(message.call_id);
    for (ToolCall& call : message.calls) shorten(call.id);
  }
  return has_changed;
}

/// A call that was cut off leaves a string, where templates walk through an object.
bool wrap_arguments(Chat& chat) {
  bool has_changed = false;
  for (Message& message : chat.messages) {
    for (ToolCall& call : message.calls) {
      if (parsed_arguments(call).is_object()) continue;
      call.arguments = Json{{"unparsed", call.arguments}}.dump();
      has_changed = true;
    }
  }
  return has_changed;
}

bool name_speakers(Chat& chat) {
  if (!has_several_speakers(chat)) return false;
  for (Message& message : chat.messages) {
    if (is_user(message) && !message.name.empty()) message.content.insert(0, message.name + ": ");
  }
  return true;
}

void add_to_system(Chat& chat, std::string_view heading, const Json& list) {
  auto system = std::ranges::find_if(chat.messages, [](const Message& message) {
    return is_system(message) || is_dialogue(message);
  });
  if (system == chat.messages.end() || !is_system(*system)) {
    system = chat.messages.insert(system, {.role = "system"});
  }
  add_paragraph(system->content, heading);
  for (const Json& entry : list) system->content += "\n" + jinja::spaced_json(entry);
}

bool write_tools_as_text(Chat& chat) {
  if (chat.tools.empty()) return false;
  add_to_system(chat, "You can call these functions:", chat.tools);
  chat.tools.clear();
  return true;
}

bool write_documents_as_text(Chat& chat) {
  if (chat.documents.empty()) return false;
  add_to_system(chat, "You can draw on these documents:", chat.documents);
  chat.documents.clear();
  return true;
}

void turn_result_into_user(Message& result) {
  const std::string source = result.name.empty() ? "the call" : result.name;
  result = {.role = "user",
            .content = fmt::format("The result of {}:\n{}", source, result.content)};
}

/// Those that follow no call, as when a client has cut the history short.
bool write_stray_results_as_text(Chat& chat) {
  bool has_changed = false;
  bool follows_call = false;
  for (Message& message : chat.messages) {
    if (!is_result(message)) {
      follows_call = !message.calls.empty();
    } else if (!follows_call) {
      turn_result_into_user(message);
      has_changed = true;
    }
  }
  return has_changed;
}

bool write_calls_as_text(Chat& chat) {
  // So that each result says what it answers.
  bool has_changed = complete_calls(chat);
  for (Message& message : chat.messages) {
    for (const ToolCall& call : std::exchange(message.calls, {})) {
      const std::string text =
          jinja::spaced_json({{"name", call.name}, {"arguments", parsed_arguments(call)}});
      add_paragraph(message.content,
                    chat.tags_calls ? fmt::format("<tool_call>\n{}\n</tool_call>", text) : text);
      has_changed = true;
    }
    if (is_result(message)) {
      turn_result_into_user(message);
      has_changed = true;
    }
  }
  return has_changed;
}

/// Each call gets a turn of its own, which its result follows.
bool split_calls(Chat& chat) {
  Messages split;
  bool has_changed = false;
  for (std::size_t place = 0; place < chat.messages.size(); ++place) {
    Message& message = chat.messages[place];
    const std::span<Message> results =
        message.calls.size() < 2 ? std::span<Message>() : results_after(chat.messages, place);
    // Images must keep their order, and results may not.
    if (message.calls.size() < 2 || std::ranges::count_if(results, has_images) > 1) {
      split.push_back(std::move(message));
      continue;
    }
    std::vector<ToolCall> calls = std::exchange(message.calls, {});
    const std::vector<Message*> paired = pair_with_results(calls, results);
    for (std::size_t i = 0; i < calls.size(); ++i) {
      split.push_back(std::exchange(message, {.role = message.role}));
      split.back().calls = {std::move(calls[i])};
      if (paired[i] != nullptr) split.push_back(std::exchange(*paired[i], {}));
    }
    std::ranges::copy_if(results, std::back_inserter(split), is_result);
    place += results.size();
    has_changed = true;
  }
  chat.messages = std::move(split);
  return has_changed;
}

/// What was said beside a call gets a turn before it.
bool split_text_from_calls(Chat& chat) {
  Messages split;
  for (Message& message : chat.messages) {
    if (!message.calls.empty() && !message.content.empty()) {
      std::string text = std::exchange(message.content, {});
      if (!is_blank(text)) split.push_back({.role = message.role, .content = std::move(text)});
    }
    split.push_back(std::move(message));
  }
  return std::exchange(chat.messages, std::move(split)).size() != chat.messages.size();
}

/// Makes one message of the system messages before `end`, and puts it before the dialogue.
bool gather_system(Messages& messages, Messages::iterator end) {
  const auto first = std::find_if(messages.begin(), end, is_system);
  if (first == end) return false;
  const auto front = std::find_if(messages.begin(), first, is_dialogue);
  const auto rest = std::stable_partition(front, end, is_system);
  for (const Message& later : std::span(front + 1, rest)) {
    add_paragraph(front->content, later.content);
  }
  const bool has_changed = front != first || rest != front + 1;
  messages.erase(front + 1, rest);
  return has_changed;
}

bool move_system_to_front(Chat& chat) { return gather_system(chat.messages, chat.messages.end()); }

bool rename_developer(Chat& chat) {
  bool has_changed = false;
  for (Message& message : chat.messages) {
    if (message.role != "developer") continue;
    message.role = "system";
    has_changed = true;
  }
  return has_changed;
}

bool fold_system_into_user(Chat& chat) {
  move_system_to_front(chat);
  const auto system = std::ranges::find_if(chat.messages, is_system);
  if (system == chat.messages.end()) return false;
  const auto next = std::next(system);
  if (next != chat.messages.end() && is_user(*next)) {
    put_paragraph_first(next->content, std::move(system->content));
    chat.messages.erase(system);
  } else {
    system->role = "user";
  }
  return true;
}

bool open_with_user(Chat& chat) {
  const auto first = std::ranges::find_if(chat.messages, is_dialogue);
  if (first != chat.messages.end() && is_user(*first)) return false;
  chat.messages.insert(first, {.role = "user"});
  return true;
}

/// Where the user speaks right after a call or its result, an empty answer comes between.
bool answer_before_user(Chat& chat) {
  Messages answered;
  for (Message& message : chat.messages) {
    if (is_user(message) && !answered.empty() &&
        (is_result(answered.back()) || !answered.back().calls.empty())) {
      answered.push_back({.role = "assistant"});
    }
    answered.push_back(std::move(message));
  }
  return std::exchange(chat.messages, std::move(answered)).size() != chat.messages.size();
}

bool merge_users(Chat& chat) {
  Messages merged;
  for (Message& message : chat.messages) {
    if (is_user(message) && !merged.empty() && is_user(merged.back())) {
      add_paragraph(merged.back().content, message.content);
    } else {
      merged.push_back(std::move(message));
    }
  }
  return std::exchange(chat.messages, std::move(merged)).size() != chat.messages.size();
}

/// Leaves one answer between two of the user's turns, in the place of the last. Templates that want
/// roles to alternate do not count the calls in between.
bool merge_answers(Chat& chat) {
  Message* earlier = nullptr;
  for (Message& message : chat.messages) {
    if (is_user(message)) earlier = nullptr;
    if (!is_answer(message)) continue;
    if (earlier != nullptr) {
      put_paragraph_first(message.content, std::exchange(earlier->content, {}));
      earlier->role.clear();
    }
    earlier = &message;
  }
  return std::erase_if(chat.messages, [](const Message& message) {
           return message.role.empty() && message.content.empty() && message.calls.empty();
         }) > 0;
}

/// Some templates refuse an empty turn, which a reply that only reasoned is.
bool fill_empty_turns(Chat& chat) {
  bool has_changed = false;
  for (Message& message : chat.messages) {
    if (message.calls.empty()) has_changed |= fill(message.content, " ");
  }
  return has_changed;
}

struct Repair {
  bool (*apply)(Chat&);
  /// Its bit in Repairs.
  int severity;
};

/// In the order in which they run, where each may need those after it.
constexpr auto kRepairs = std::to_array<Repair>({
    {rename_developer, 5},
    {name_speakers, 6},
    {write_documents_as_text, 16},
    {write_tools_as_text, 17},
    {write_calls_as_text, 18},
    {write_stray_results_as_text, 15},
    {complete_tools, 0},
    {complete_calls, 1},
    {shorten_ids, 2},
    {wrap_arguments, 3},
    {split_calls, 8},
    {split_text_from_calls, 9},
    {move_system_to_front, 7},
    {fold_system_into_user, 14},
    {open_with_user, 12},
    {answer_before_user, 13},
    {merge_users, 10},
    {merge_answers, 11},
    {fill_empty_turns, 4},
});

}  // namespace

Repairs all_repairs() { return (Repairs{1} << kRepairs.size()) - 1; }

Repairs repair(Chat& chat, Repairs repairs) {
  Repairs applied = 0;
  for (const auto& [apply, severity] : kRepairs) {
    const Repairs bit = Repairs{1} << severity;
    if ((repairs & bit) != 0 && apply(chat)) applied |= bit;
  }
  return applied;
}

void turn_developer_into_system(Chat& chat) {
  // Templates take one system message at the start for granted, and agents send several.
  if (rename_developer(chat)) {
    gather_system(chat.messages, std::ranges::find_if(chat.messages, is_dialogue));
  }
}

bool is_blank(std::string_view text) {
  return text.find(kImageMark) == std::string_view::npos && jinja::strip(text).empty();
}

bool has_several_speakers(const Chat& chat) {
  std::string_view first;
  for (const Message& message : chat.messages) {
    if (!is_user(message) || message.name.empty()) continue;
    if (!first.empty() && message.name != first) return true;
    first = message.name;
  }
  return false;
}

Json& function_of(Json& tool) {
  const auto function = tool.find("function");
  return function != tool.end() && function->is_object() ? *function : tool;
}

}  // namespace sailfin
