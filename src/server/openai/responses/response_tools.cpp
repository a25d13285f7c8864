#include "server/openai/responses/response_tools.h"

#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <mutex>
#include <optional>
#include <utility>

#include "core/error.h"
#include "core/json_text.h"
#include "core/log.h"

namespace sailfin {
namespace {

using Kind = ToolOrigin::Kind;
using Mode = ToolChoice::Mode;

std::string function_name(const std::string& name_space, const std::string& name) {
  return name_space.empty() ? name : name_space + "__" + name;
}

/// Each tool of a namespace repeats its name.
const std::string& read_name(const JsonField& holder) {
  constexpr std::size_t kMostBytes = 256;
  const JsonField name = holder["name"];
  if (!name.is_present() && holder.find("function") != nullptr) {
    name.refuse("is required: in this API, what `function` holds goes beside `type`");
  }
  if (name.text().empty() || name.text().size() > kMostBytes) {
    name.refuse(fmt::format("must have from 1 to {} bytes", kMostBytes));
  }
  return name.text();
}

void add_paragraph(std::optional<std::string>& text, const std::string& paragraph) {
  if (!paragraph.empty()) text = text ? *text + "\n\n" + paragraph : paragraph;
}

Json one_string(const char* name, const char* description) {
  return {{"type", "object"},
          {"properties", {{name, {{"type", "string"}, {"description", description}}}}},
          {"required", Json::array({name})},
          {"additionalProperties", false}};
}

/// The input is within a string of the call's syntax, where no grammar can be enforced.
std::string describe_format(const JsonField& tool) {
  const JsonField format = tool["format"];
  if (!format.is_present() || !format["type"].choose<bool>({{"text", false}, {"grammar", true}})) {
    return {};
  }
  return fmt::format("Write `{}` in this {} grammar:\n{}", kCustomToolInput,
                     format["syntax"].text(), format["definition"].text());
}

bool is_client_search(const JsonField& tool) {
  return tool.text("type") == kToolSearch && tool.text("execution") == "client";
}

/// A list of tools, of which a search may have found the deferred ones.
struct ToolList {
  std::vector<JsonField> tools;
  bool is_found = false;
};

std::vector<ToolList> find_lists(const JsonField& fields) {
  std::vector<ToolList> lists;
  if (fields["tools"].is_present()) lists.push_back({fields["tools"].items()});
  if (!fields["input"].is_array()) return lists;
  for (const JsonField& item : fields["input"].items()) {
    const std::optional<std::string> type = item.text("type");
    if (type == "additional_tools" || type == "tool_search_output") {
      lists.push_back({item["tools"].items(), type == "tool_search_output"});
    }
  }
  return lists;
}

class ToolReader {
 public:
  explicit ToolReader(ResponseTools& read) : read_(read) {}

  void add_list(const ToolList& list, bool can_search) {
    hides_deferred_ = can_search && !list.is_found;
    for (const JsonField& tool : list.tools) {
      if (tool.text("type") != "namespace") {
        add(tool, "");
        continue;
      }
      const std::string& name = read_name(tool);
      const std::string description = tool.text("description").value_or("");
      if (!description.empty()) preface_ = fmt::format("The {}__ tools: {}", name, description);
      for (const JsonField& member : tool["tools"].items()) add(member, name);
      preface_.clear();
    }
  }

 private:
  void add(const JsonField& tool, const std::string& name_space) {
    const std::string type = tool.text("type").value_or("function");
    const bool is_search = is_client_search(tool);
    if (type == "namespace") tool.refuse("is a namespace, which cannot be within another");
    if (type != "function" && type != "custom" && !is_search) {
      read_.skipped.insert(fmt::format("{:.40}", type));
      return;
    }
    if (hides_deferred_ && tool.boolean("defer_loading").value_or(false)) return;

    static const Json kInput =
        one_string(kCustomToolInput, "All that the tool gets, as plain text");
    static const Json kQuery = one_string("query", "What the wanted tools should do");
    const Kind kind = is_search          ? Kind::kSearch
                      : type == "custom" ? Kind::kCustom
                                         : Kind::kFunction;
    const ToolOrigin origin = {kind, name_space, is_search ? kToolSearch : read_name(tool)};
    const Json* parameters = kind == Kind::kCustom ? &kInput : tool.object("parameters");
    if (is_search && parameters == nullptr) parameters = &kQuery;
    std::optional<std::string> description;
    add_paragraph(description, std::exchange(preface_, {}));
    add_paragraph(description,
                  tool.text("description")
                      .value_or(is_search ? "Finds more tools, and makes them callable" : ""));
    if (kind == Kind::kCustom) add_paragraph(description, describe_format(tool));
    keep(make_tool(function_name(name_space, origin.name), description, parameters,
                   tool.boolean("strict").value_or(false)),
         origin, tool);
  }

  /// A history may define a tool several times. The last definition takes the place of the first.
  void keep(Tool function, const ToolOrigin& origin, const JsonField& given) {
    const auto [known, is_new] = read_.origins.emplace(function.name, origin);
    if (known->second != origin) {
      given.refuse(
          fmt::format("and another tool would both be called '{}'; rename one", function.name));
    }
    if (read_.origins.size() > kMostTools)
      reject("tools", "there may be at most {} tools", kMostTools);
    const std::size_t place = places_.emplace(function.name, read_.tools.size()).first->second;
    if (is_new) read_.tools.emplace_back();
    read_.tools[place] = std::move(function);
  }

  ResponseTools& read_;
  std::map<std::string, std::size_t> places_;
  bool hides_deferred_ = false;
  /// What a namespace says of itself. It goes into the description of its first tool.
  std::string preface_;
};

/// Nothing if the choice is of a tool that is skipped.
std::optional<std::string> read_chosen(const JsonField& choice, const ToolOrigins& origins) {
  const std::string& type = choice["type"].text();
  if (type == kToolSearch) return type;
  if (type != "function" && type != "custom") return std::nullopt;
  read_name(choice);
  std::string name = read_function_name(choice);
  if (origins.contains(name)) return name;
  // OpenAI's types have no place for the namespace here.
  const auto has_name = [&](const auto& entry) { return entry.second.name == name; };
  if (std::ranges::count_if(origins, has_name) != 1) {
    choice["name"].refuse(
        fmt::format("is '{:.100}', which names no single one of the tools", name));
  }
  return std::ranges::find_if(origins, has_name)->first;
}

void keep_allowed(const JsonField& allowed, ResponseTools& read) {
  if (allowed.size() > kMostTools)
    allowed.refuse(fmt::format("may have at most {} entries", kMostTools));
  std::set<std::string> names;
  std::set<std::string> name_spaces;
  for (const JsonField& entry : allowed.items()) {
    if (entry.text("type") == "namespace") name_spaces.insert(read_name(entry));
    if (const auto name = read_chosen(entry, read.origins)) names.insert(*name);
  }
  std::erase_if(read.tools, [&](const Tool& tool) {
    return !names.contains(tool.name) &&
           !name_spaces.contains(read.origins.at(tool.name).name_space);
  });
}

Mode read_mode(const JsonField& mode) {
  return mode.choose<Mode>(
      {{"auto", Mode::kAuto}, {"none", Mode::kNone}, {"required", Mode::kRequired}});
}

void read_choice(const JsonField& choice, ResponseTools& read) {
  if (!choice.is_object()) {
    choice.require(choice.is_text(), "auto, none, required or an object that names a tool");
    read.choice.mode = read_mode(choice);
  } else if (choice.text("type") == "allowed_tools") {
    read.choice.mode = read_mode(choice["mode"]);
    keep_allowed(choice["tools"], read);
  } else {
    read.choice.mode = Mode::kRequired;
    read.choice.name = read_chosen(choice, read.origins);
    if (!read.choice.name) {
      choice["type"].refuse(fmt::format(
          "is '{:.40}', but this server runs no tools; choose a function or a custom tool",
          choice["type"].text()));
    }
  }
}

}  // namespace

ResponseTools read_response_tools(const JsonField& fields) {
  const std::vector<ToolList> lists = find_lists(fields);
  const bool can_search = std::ranges::any_of(lists, [](const ToolList& list) {
    return std::ranges::any_of(list.tools, is_client_search);
  });
  ResponseTools read;
  ToolReader reader(read);
  for (const ToolList& list : lists) reader.add_list(list, can_search);
  if (fields["tool_choice"].is_present()) read_choice(fields["tool_choice"], read);
  read.choice.allows_parallel_calls = fields.boolean("parallel_tool_calls").value_or(true);
  return read;
}

std::vector<std::string> read_function_names(const JsonField& list) {
  ResponseTools read;
  ToolReader(read).add_list({list.items()}, /*can_search=*/false);
  std::vector<std::string> names;
  for (Tool& tool : read.tools) names.push_back(std::move(tool.name));
  return names;
}

std::string read_function_name(const JsonField& holder) {
  return function_name(holder.text("namespace").value_or(""), holder["name"].text());
}

void log_skipped_tools(const std::set<std::string>& types) {
  // Clients choose the types, so there must be an end to them.
  constexpr std::size_t kMostLogged = 64;
  static std::mutex mutex;
  static std::set<std::string> logged;
  for (const std::string& type : types) {
    const std::lock_guard lock(mutex);
    if (logged.size() == kMostLogged || !logged.insert(type).second) continue;
    log_warning(
        "Skipping tools of the type {} in /v1/responses: the model sees only functions, custom "
        "tools and the client's tool search",
        to_text(type));
  }
}

}  // namespace sailfin
