#include "options/config_file.h"

#include <yaml-cpp/yaml.h>
#include <nlohmann/json.hpp>

#include <sstream>

#include "core/error.h"
#include "core/files.h"
#include "core/json.h"

namespace sailfin {
namespace {

/// Anchors can make a small file endless, or huge.
constexpr int kMostNodes = 1000;

std::optional<bool> switch_value(const YAML::Node& node) {
  bool is_on = false;
  return YAML::convert<bool>::decode(node, is_on) ? std::optional(is_on) : std::nullopt;
}

Json to_json(const YAML::Node& node, int& nodes) {
  if (++nodes > kMostNodes) fail("a value has more than {} parts", kMostNodes);
  Json json;
  if (node.IsMap()) {
    json = Json::object();
    for (const auto& item : node) json[item.first.Scalar()] = to_json(item.second, nodes);
  } else if (node.IsSequence()) {
    json = Json::array();
    for (const YAML::Node& item : node) json.push_back(to_json(item, nodes));
  } else if (node.IsScalar()) {
    const std::string& text = node.Scalar();
    if (node.Tag() == "!") return text;  // It was in quotes.
    if (const auto is_on = switch_value(node); is_on && text.size() > 1) return *is_on;
    json = Json::accept(text) ? parse_json(text, "a value") : Json(text);
  }
  return json;
}

std::string text_of(const YAML::Node& node) {
  int nodes = 0;
  return node.IsScalar() ? node.Scalar() : to_json(node, nodes).dump();
}

/// `spelling` is the full name, which for a switch may be its `--no-` form.
std::vector<std::string> arguments_of(const Flag& flag, const std::string& spelling,
                                      const YAML::Node& value) {
  const std::string name = "--" + flag.name;
  const std::optional<bool> is_on = switch_value(value);
  if (flag.is_switch()) {
    if (!is_on) fail("{} must be true or false", spelling.substr(2));
    return {*is_on == (spelling == name) ? name : "--no-" + flag.name};
  }
  if (is_on && !flag.choices.empty()) {
    return *is_on ? std::vector{name + "=" + flag.choices.front()} : std::vector<std::string>();
  }
  std::vector<std::string> arguments;
  const auto add = [&](const std::string& text) {
    arguments.push_back(text.empty() ? name : name + "=" + text);
    if (text.empty()) arguments.emplace_back();
  };
  const bool takes_list = std::holds_alternative<std::vector<int>*>(flag.target) ||
                          std::holds_alternative<std::vector<std::string>*>(flag.target);
  if (takes_list && value.IsSequence()) {
    for (const YAML::Node& item : value) add(text_of(item));
  } else {
    add(text_of(value));
  }
  return arguments;
}

ConfigEntry entry_of(const std::string& key, const YAML::Node& value,
                     const std::vector<Flag>& flags) {
  const std::string argument = with_full_names({"--" + key}, flags).front();
  const Flag* flag = flag_named_by(argument, flags);
  if (flag == nullptr) {
    const auto nearest = nearest_spelling(argument, flags);
    fail("{} is not a flag{}", key, nearest ? fmt::format("; did you mean {}?", *nearest) : "");
  }
  if (flag->name == kConfigFlag) fail("it cannot name another config file");
  if (value.IsNull()) return {flag, {}};
  return {flag, arguments_of(*flag, argument, value)};
}

/// The parser does not name what cannot be seen, and may stumble only on a later line.
std::string hidden_cause(const std::string& text, const YAML::Mark& error) {
  std::istringstream lines(text);
  std::string cause;
  std::string line;
  for (int number = 1; number <= error.line + 1 && std::getline(lines, line); ++number) {
    if (line.find(":\u00A0") != std::string::npos) {
      cause = fmt::format("; replace the no-break space in line {}", number);
    } else if (line.find('\t') < line.find_first_not_of(" \t")) {
      cause = fmt::format("; indent line {} with spaces, not tabs", number);
    }
  }
  return cause;
}

}  // namespace

std::vector<ConfigEntry> read_config_file(const std::string& path, const std::vector<Flag>& flags) {
  const std::string text = read_text_file(path);
  try {
    const YAML::Node file = YAML::Load(text);
    if (!file.IsMap() && !file.IsNull()) fail("it must have lines such as `port: 8000`");
    std::vector<ConfigEntry> entries;
    for (const auto& item : file)
      entries.push_back(entry_of(item.first.Scalar(), item.second, flags));
    return entries;
  } catch (const YAML::ParserException& error) {
    fail("--config {}: {}{}", path, error.what(), hidden_cause(text, error.mark));
  } catch (const std::exception& error) {
    fail("--config {}: {}", path, error.what());
  }
}

}  // namespace sailfin
