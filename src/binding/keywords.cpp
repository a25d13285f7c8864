#include "binding/keywords.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <iterator>
#include <mutex>
#include <vector>

#include "core/error.h"
#include "core/json_text.h"
#include "core/log.h"
#include "engine/config/settings.h"
#include "options/command_line.h"
#include "options/compat/foreign_flags.h"
#include "options/compat/variables.h"
#include "options/engine_flags.h"
#include "text/template/chat_template.h"

namespace sailfin::binding {
namespace {

/// The parser's errors point to the help of this command, which lists the same flags.
constexpr const char* kCommand = "serve";

Flag server_only(const std::string& name, Foreign::Takes takes) {
  return {.name = name,
          .target = Foreign{Foreign::Treatment::kIgnored, takes},
          .help = "For a server.",
          .convert = [name](const std::string& /*value*/) {
            log_info("--{} changes nothing: there is no server", name);
          }};
}

std::vector<Flag> flags_of(Keywords& keywords, bool downloads) {
  EngineOptions& options = keywords.options;
  std::vector<Flag> own = foreign_server_flags();
  own.push_back({"chat-template", &options.chat_template});
  own.push_back({"default-chat-template-kwargs", &options.default_chat_template_kwargs});
  own.push_back(server_only("disable-log-stats", Foreign::Takes::kNothing));
  own.push_back(server_only("served-model-name", Foreign::Takes::kValue));
  std::ranges::move(scheduling_flags(keywords.honours_priority), std::back_inserter(own));

  std::vector<Flag> flags = with_engine_flags(options, own);
  for (Flag& flag : flags) {
    if (downloads || (flag.name != "download-dir" && flag.name != "hf-token")) continue;
    flag.convert = [](const std::string& /*value*/) {};
  }
  return flags;
}

/// Unlike the command line, a keyword cannot be cut short.
const Flag& flag_spelled(const std::string& spelling, const std::vector<Flag>& flags) {
  for (const Flag& flag : flags) {
    if (spelling == "--" + flag.name) return flag;
    if (std::ranges::count(flag.aliases, spelling, spelling_of_alias) > 0) return flag;
  }
  const auto nearest = nearest_spelling(spelling, flags);
  fail("{} is not an argument of LLM{}", spelling,
       nearest ? fmt::format("; did you mean {}?", *nearest) : "");
}

std::string text_of(const Json& value) {
  // Unlike JSON, this writes 0.0 as 0, which is how the tables spell it.
  if (value.is_number_float()) return fmt::format("{}", value.get<double>());
  return value.is_string() ? value.get<std::string>() : to_text(value);
}

void add_argument(std::string key, const Json& value, const std::vector<Flag>& flags,
                  std::vector<std::string>& arguments) {
  std::ranges::replace(key, '_', '-');
  const Flag& flag = flag_spelled("--" + key, flags);
  const std::string name = "--" + flag.name;
  if (value.is_null()) return;
  if (flag.is_switch()) {
    if (!value.is_boolean()) fail("--{} must be True or False", key);
    const bool is_on = value.get<bool>() == (std::ranges::count(flag.aliases, "!" + key) == 0);
    arguments.push_back(is_on ? name : "--no-" + flag.name);
  } else if (value.is_boolean()) {
    if (flag.choices.empty()) fail("--{} needs a value, not True or False", key);
    if (value.get<bool>()) arguments.push_back(name + "=" + flag.choices.front());
  } else if (const std::string text = text_of(value); text.empty()) {
    arguments.insert(arguments.end(), {name, text});
  } else {
    arguments.push_back(name + "=" + text);
  }
}

}  // namespace

Json describe_keywords() {
  Keywords keywords;
  const std::vector<Flag> of_servers = foreign_server_flags();
  Json::array_t list;
  for (const Flag& flag : flags_of(keywords, /*downloads=*/false)) {
    // A script may have flags of its own by these names.
    if (std::ranges::count(of_servers, flag.name, &Flag::name) > 0) continue;
    if (flag.name == "chat-template") continue;
    list.push_back({{"name", flag.name},
                    {"aliases", flag.aliases},
                    {"is_switch", flag.is_switch()},
                    {"may_be_bare", !flag.choices.empty()},
                    {"help", flag.foreign() == nullptr ? Json(flag.help) : Json()}});
  }
  return list;
}

Keywords read_keywords(const Json& object, bool downloads) {
  // Some flags keep their values in globals.
  static std::mutex mutex;
  const std::lock_guard lock(mutex);

  Keywords keywords;
  const std::vector<Command> commands = {
      {.name = kCommand, .flags = flags_of(keywords, downloads)}};
  std::vector<std::string> arguments = {kCommand};
  for (const auto& item : object.items()) {
    add_argument(item.key(), item.value(), commands.front().flags, arguments);
  }
  parse_command_line(commands, arguments);
  check_peer_settings();
  keywords.options = with_foreign_variables(keywords.options);
  // The Engine checks these too, but a mistake should show before a long download.
  check_options(keywords.options);
  read_template_overrides(keywords.options);
  return keywords;
}

}  // namespace sailfin::binding
