#include "options/command_line.h"

#include <fmt/format.h>
#include <CLI/CLI.hpp>

#include <algorithm>
#include <map>
#include <type_traits>
#include <utility>

#include "core/error.h"
#include "core/version.h"
#include "options/compat/json_flags.h"
#include "options/config_file.h"

namespace sailfin {
namespace {

constexpr int kHelpColumn = 42;

std::string help_of(const Flag& flag) {
  std::string help = flag.help;
  for (const std::string& alias : flag.aliases) {
    help += fmt::format(" {} {}.", alias.starts_with('!') ? "Off with" : "Also",
                        spelling_of_alias(alias));
  }
  return help;
}

/// What `--help` ends with. Neighbours with the same help share it.
std::string foreign_help(const std::vector<Flag>& flags) {
  std::string text;
  for (const auto& [treatment, heading] : {std::pair(Foreign::Treatment::kConverted, "Converted"),
                                           std::pair(Foreign::Treatment::kIgnored, "Ignored"),
                                           std::pair(Foreign::Treatment::kRefused, "Refused")}) {
    std::string rows;
    const std::string* last_help = nullptr;
    for (const Flag& flag : flags) {
      if (flag.foreign() == nullptr || flag.foreign()->treatment != treatment) continue;
      if (last_help == nullptr || *last_help != flag.help)
        rows += fmt::format("\n  {}\n   ", flag.help);
      last_help = &flag.help;
      rows += " --" + flag.name;
      if (const auto& accepted = flag.foreign()->accepted; !accepted.empty())
        rows += fmt::format("={}", fmt::join(accepted, ","));
      for (const std::string& alias : flag.aliases) rows += " " + spelling_of_alias(alias);
    }
    if (!rows.empty()) text += fmt::format("{} flags of other engines:{}\n\n", heading, rows);
  }
  return text.substr(0, text.find_last_not_of('\n') + 1);
}

// One overload of add_option for each kind of target.

template <typename Plain>
CLI::Option* add_option(CLI::App& app, const Flag& flag, Plain& target) {
  const std::string names =
      flag.is_positional ? fmt::format("{0},--{0}", flag.name) : "--" + flag.name;
  CLI::Option* option = app.add_option(names, target, help_of(flag))->capture_default_str();
  // Scripts override a flag by repeating it.
  return option->take_last()->required(flag.is_positional && !flag.is_optional);
}

template <typename Number>
CLI::Option* add_option(CLI::App& app, const Flag& flag, std::optional<Number>& target) {
  const auto store = [&](const Number& value) { target = value; };
  return app.add_option_function<Number>("--" + flag.name, store, help_of(flag))->take_last();
}

CLI::Option* add_option(CLI::App& app, const Flag& flag, bool& target) {
  return app.add_flag(fmt::format("--{0},!--no-{0}", flag.name), target, help_of(flag))
      ->take_last()
      ->option_text(target ? "=on" : "=off");
}

CLI::Option* add_option(CLI::App& app, const Flag& flag, int& target) {
  const auto store = [&](const std::string& text) { target = parse_count(text, flag.name); };
  return app.add_option_function<std::string>("--" + flag.name, store, help_of(flag))
      ->take_last()
      ->option_text(fmt::format("COUNT={}", target));
}

CLI::Option* add_option(CLI::App& app, const Flag& flag, std::optional<int>& target) {
  const auto store = [&](const std::string& text) { target = parse_limit(text, flag.name); };
  return app.add_option_function<std::string>("--" + flag.name, store, help_of(flag))
      ->take_last()
      ->option_text("COUNT=auto");
}

CLI::Option* add_option(CLI::App& app, const Flag& flag, std::optional<std::uint64_t>& target) {
  const auto store = [&](const std::string& text) { target = parse_bytes(text, flag.name); };
  return app.add_option_function<std::string>("--" + flag.name, store, help_of(flag))
      ->take_last()
      ->option_text("BYTES");
}

CLI::Option* add_option(CLI::App& app, const Flag& flag, std::vector<int>& target) {
  const auto store = [&](const std::vector<std::string>& texts) {
    target.clear();
    for (const std::string& text : texts) target.push_back(parse_count(text, flag.name));
  };
  return app.add_option_function<std::vector<std::string>>("--" + flag.name, store, help_of(flag))
      ->option_text(fmt::format("COUNT...={}", fmt::join(target, " ")));
}

CLI::Option* add_option(CLI::App& app, const Flag& flag, std::vector<std::string>& target) {
  CLI::Option* option = app.add_option("--" + flag.name, target, help_of(flag));
  if (flag.may_be_empty) option->expected(0, -1);
  return option->option_text("TEXT...");
}

bool is_named_by(const std::vector<std::string>& arguments, const Command& command) {
  std::vector<std::string> words = {command.group, command.name};
  std::erase(words, "");
  return std::ranges::mismatch(words, arguments).in1 == words.end();
}

/// Refusals come first, so that their error is all that is printed. Then come Sailfin's own flags,
/// whose values the converted ones build on.
void convert(const std::vector<Flag>& flags, const FlagValues& values) {
  using enum Foreign::Treatment;
  using Stage = std::optional<Foreign::Treatment>;
  for (const Stage stage : {Stage(kRefused), Stage(), Stage(kConverted), Stage(kIgnored)}) {
    for (const Flag& flag : flags) {
      const Stage own = flag.foreign() != nullptr ? Stage(flag.foreign()->treatment) : Stage();
      if (own == stage && flag.convert && values.contains(flag.name))
        flag.convert(values.at(flag.name));
    }
  }
}

/// Two flags that set one thing are like one that is repeated: the last wins.
void drop_overridden(FlagValues& values, const std::vector<std::string>& arguments,
                     const std::vector<Flag>& flags) {
  std::vector<const Flag*> given;
  for (const std::string& argument : arguments) {
    if (const Flag* flag = flag_named_by(argument, flags)) given.push_back(flag);
  }
  for (const Flag& flag : flags) {
    if (flag.stands_for.empty() || flag.outlasts_that) continue;
    const auto last = std::find_if(given.rbegin(), given.rend(), [&](const Flag* one) {
      return one == &flag || one->name == flag.stands_for;
    });
    if (last != given.rend() && *last != &flag) values.erase(flag.name);
  }
}

class Parser {
 public:
  explicit Parser(const std::vector<Command>& commands) {
    root_.get_formatter()->column_width(kHelpColumn);
    root_.set_version_flag("--version", fmt::format("sailfin {}", kVersion));
    root_.require_subcommand(0, 1);
    root_.add_subcommand("bench", "Measure speed.")->require_subcommand(0, 1);
    root_.add_subcommand("eval", "Measure quality.")->require_subcommand(0, 1);
    for (const Command& command : commands) {
      CLI::App* parent = command.group.empty() ? &root_ : root_.get_subcommand(command.group);
      add_command(*parent->add_subcommand(command.name, command.summary), command);
    }
  }

  const Command* parse(std::vector<std::string> arguments) try {
    for (const auto& [app, command] : commands_) {
      if (!is_named_by(arguments, *command)) continue;
      parse_command(*app, *command, std::move(arguments));
      return command;
    }
    parse_words(std::move(arguments));
    for (const auto& [app, command] : commands_) {
      if (app->parsed()) return command;
    }
    fail("a command is required (see `{} --help`)", words_so_far());
  } catch (const CLI::Success& request_for_text) {
    root_.exit(request_for_text);
    return nullptr;
  } catch (const CLI::ExtrasError&) {
    // CLI11's own message lists them backwards.
    const std::vector<std::string> extras = root_.remaining(/*recurse=*/true);
    const std::string unexpected =
        fmt::format("the following {} not expected: {}",
                    extras.size() == 1 ? "argument was" : "arguments were", fmt::join(extras, " "));
    fail("{} (see `{} --help`)", typo().value_or(unexpected), words_so_far());
  } catch (const CLI::ParseError& error) {
    fail("{} (see `{} --help`)", typo().value_or(error.what()), words_so_far());
  }

 private:
  void add_command(CLI::App& app, const Command& command) {
    commands_[&app] = &command;
    for (const Flag& flag : command.flags) {
      const auto add = [&]<typename Target>(const Target& target) {
        if constexpr (std::is_pointer_v<Target>) add_option(app, flag, *target);
      };
      std::visit(add, flag.target);
    }
    app.footer(foreign_help(command.flags));
  }

  void parse_words(std::vector<std::string> arguments) {
    std::ranges::reverse(arguments);  // CLI11 takes them from the back.
    root_.parse(arguments);
  }

  /// Sets the targets, and returns the last value of every flag that was given.
  FlagValues parse_flags(const CLI::App& app, const Command& command,
                         std::vector<std::string> arguments) {
    FlagValues values = take_foreign_flags(arguments, command.flags);
    parse_words(std::move(arguments));
    for (const Flag& flag : command.flags) {
      if (flag.foreign() != nullptr) continue;
      const std::vector<std::string>& given = app.get_option("--" + flag.name)->results();
      if (!given.empty()) values[flag.name] = given.back();
    }
    return values;
  }

  void parse_command(CLI::App& app, const Command& command, std::vector<std::string> arguments) {
    const std::vector<Flag>& flags = command.flags;
    arguments = with_full_names(with_dotted_keys_joined(arguments), flags);
    full_arguments_ = arguments;
    const bool has_config = std::ranges::any_of(arguments, [&](const std::string& argument) {
      const Flag* flag = flag_named_by(argument, flags);
      return flag != nullptr && flag->name == kConfigFlag;
    });
    if (has_config) add_config(app, command, arguments);
    FlagValues values = parse_flags(app, command, arguments);
    drop_overridden(values, arguments, flags);
    convert(flags, values);
  }

  /// Adds those of the config file's flags that the command line does not give.
  void add_config(CLI::App& app, const Command& command, std::vector<std::string>& arguments) {
    const std::vector<CLI::Option*> required =
        app.get_options([](CLI::Option* option) { return option->get_required(); });
    for (CLI::Option* option : required) option->required(false);
    const FlagValues given = parse_flags(app, command, arguments);
    if (given.contains(kConfigFlag)) {
      for (const auto& [flag, words] : read_config_file(given.at(kConfigFlag), command.flags)) {
        if (given.contains(flag->name) || given.contains(flag->stands_for)) continue;
        arguments.insert(std::ranges::find(arguments, "--"), words.begin(), words.end());
      }
    }
    for (CLI::Option* option : required) option->required(option->count() == 0);
  }

  /// The flag whose value a word without a place was probably meant to be, or null.
  const Flag* bare_flag_before(const std::string& word, const std::vector<Flag>& flags) const {
    const auto place = std::ranges::find(full_arguments_, word);
    if (word.starts_with('-') || place == full_arguments_.end() || place == full_arguments_.begin())
      return nullptr;
    const Flag* flag = flag_named_by(*std::prev(place), flags);
    return flag != nullptr && !flag->choices.empty() ? flag : nullptr;
  }

  /// Says what an unknown flag or value was probably meant to be.
  std::optional<std::string> typo() const {
    for (const auto& [app, command] : commands_) {
      for (const std::string& word : app->remaining()) {
        if (const Flag* flag = bare_flag_before(word, command->flags)) {
          return fmt::format("--{} must be one of {}, not '{}'", flag->name,
                             fmt::join(flag->choices, ", "), word);
        }
        if (!word.starts_with("--")) continue;
        if (const auto nearest = nearest_spelling(word, command->flags)) {
          return fmt::format("{} is not a flag; did you mean {}?", word.substr(0, word.find('=')),
                             *nearest);
        }
      }
    }
    return std::nullopt;
  }

  /// The program and the commands that were recognized, such as "sailfin bench".
  std::string words_so_far() const {
    std::string words = root_.get_name();
    for (const CLI::App* app = &root_; !app->get_subcommands().empty();) {
      app = app->get_subcommands().front();
      words += " " + app->get_name();
    }
    return words;
  }

  CLI::App root_{"Sailfin serves large language models.", "sailfin"};
  std::map<CLI::App*, const Command*> commands_;
  std::vector<std::string> full_arguments_;
};

}  // namespace

const Command* parse_command_line(const std::vector<Command>& commands,
                                  std::vector<std::string> arguments) {
  return Parser(commands).parse(std::move(arguments));
}

}  // namespace sailfin
