#include "server/anthropic/tool_reader.h"

#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <map>
#include <utility>

#include "core/error.h"
#include "server/anthropic/turn_reader.h"
#include "text/template/json_value.h"

namespace sailfin::anthropic {
namespace {

/// With the examples, for which no template has a place.
std::optional<std::string> description_of(const JsonField& tool) {
  std::optional<std::string> description = tool.text("description");
  if (const JsonField examples = tool["input_examples"]; examples.is_present()) {
    for (const JsonField& example : examples.items()) {
      (description ? description->append("\n") : description.emplace())
          .append("Example: " + jinja::spaced_json(example.json()));
    }
  }
  return description;
}

Tool read_tool(const JsonField& tool) {
  if (const std::string type = tool.text("type").value_or("custom"); type != "custom") {
    tool["type"].refuse(fmt::format(
        "'{:.40}' is not supported: only tools of your own, with an input_schema, are", type));
  }
  const std::string& name = tool["name"].text();
  if (name.empty()) tool["name"].refuse("must not be empty");
  const Json* given = tool.object("input_schema");
  if (given == nullptr) tool["input_schema"].refuse("is required");
  // A call's input is an object, also where the schema alone would allow more.
  Json schema = *given;
  schema.emplace("type", "object");
  return make_tool(name, description_of(tool), &schema, tool.boolean("strict").value_or(false));
}

class ToolList {
 public:
  void declare(const JsonField& given, bool is_deferred) {
    Tool tool = read_tool(given);
    Entry& entry = entries_[tool.name];
    if (entries_.size() > kMostTools) {
      reject("tools", "tools may have at most {} entries", kMostTools);
    }
    entry.tool = std::move(tool);
    if (!is_deferred) offer(entry);
  }

  /// The history may name a tool that is gone.
  void load_if_deferred(const std::string& name) {
    const auto found = entries_.find(name);
    if (found != entries_.end() && !found->second.was_removed) offer(found->second);
  }

  void follow(const JsonField& block) {
    const std::string& type = block["type"].text();
    if (type == "tool_use") {
      load_if_deferred(block["name"].text());
    } else if (type == "tool_result") {
      for (const JsonField& part : blocks_of(block["content"])) {
        if (part["type"].text() == "tool_reference") load_if_deferred(part["tool_name"].text());
      }
    } else if (type == "tool_addition" && block["tool"]["type"].text() == "tool_definition") {
      declare(block["tool"]["definition"], /*is_deferred=*/false);
    } else if (type == "tool_addition") {
      offer(named_by(block["tool"]));
    } else if (type == "tool_removal") {
      Entry& entry = named_by(block["tool"]);
      entry.place.reset();
      entry.was_removed = true;
    }
  }

  Tools offered() const {
    std::map<std::size_t, const Tool*> by_place;
    for (const auto& [name, entry] : entries_) {
      if (entry.place) by_place[*entry.place] = &entry.tool;
    }
    Tools tools;
    for (const auto& [place, tool] : by_place) tools.push_back(*tool);
    return tools;
  }

 private:
  struct Entry {
    Tool tool;
    /// Set while the model sees it.
    std::optional<std::size_t> place;
    bool was_removed = false;
  };

  void offer(Entry& entry) {
    if (!entry.place) entry.place = next_place_++;
  }

  Entry& named_by(const JsonField& reference) {
    if (reference["type"].text() != "tool_reference")
      reference["type"].refuse_text("tool_reference");
    const auto found = entries_.find(reference["name"].text());
    if (found == entries_.end()) reference["name"].refuse("must be that of one of the tools");
    return found->second;
  }

  std::map<std::string, Entry> entries_;
  std::size_t next_place_ = 0;
};

}  // namespace

Tools read_tools(const JsonField& fields) {
  ToolList list;
  if (const JsonField tools = fields["tools"]; tools.is_present()) {
    for (const JsonField& tool : tools.items()) {
      list.declare(tool, tool.boolean("defer_loading").value_or(false));
    }
  }
  for (const JsonField& turn : fields["messages"].items()) {
    for (const JsonField& block : blocks_of(turn["content"])) list.follow(block);
  }
  if (const auto forced = read_tool_choice(fields).name) list.load_if_deferred(*forced);
  return list.offered();
}

ToolChoice read_tool_choice(const JsonField& fields) {
  using Mode = ToolChoice::Mode;
  if (fields.object("tool_choice") == nullptr) return {};
  const JsonField given = fields["tool_choice"];
  ToolChoice choice = {
      .mode = given["type"].choose<Mode>({{"auto", Mode::kAuto},
                                          {"any", Mode::kRequired},
                                          {"tool", Mode::kRequired},
                                          {"none", Mode::kNone}}),
      .allows_parallel_calls = !given.boolean("disable_parallel_tool_use").value_or(false)};
  if (given["type"].text() == "tool") choice.name = given["name"].text();
  return choice;
}

}  // namespace sailfin::anthropic
