#include "cli/command_line.h"

#include <fmt/format.h>
#include <CLI/CLI.hpp>

#include <algorithm>
#include <map>
#include <utility>

#include "core/error.h"
#include "core/version.h"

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

// One overload of add_option for each kind of target.

template <typename Plain>
CLI::Option* add_option(CLI::App& app, const Flag& flag, Plain& target) {
  const std::string names =
      flag.is_positional ? fmt::format("{0},--{0}", flag.name) : "--" + flag.name;
  CLI::Option* option = app.add_option(names, target, help_of(flag))->capture_default_str();
  // Scripts override a flag by repeating it.
  return flag.is_positional ? option->required() : option->take_last();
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

CLI::Option* add_option(CLI::App& app, const Flag& flag, std::vector<int>& target) {
  const auto store = [&](const std::vector<std::string>& texts) {
    target.clear();
    for (const std::string& text : texts) target.push_back(parse_count(text, flag.name));
  };
  return app.add_option_function<std::vector<std::string>>("--" + flag.name, store, help_of(flag))
      ->option_text(fmt::format("COUNT...={}", fmt::join(target, " ")));
}

CLI::Option* add_option(CLI::App& app, const Flag& flag, std::vector<std::string>& target) {
  return app.add_option("--" + flag.name, target, help_of(flag))->option_text("TEXT...");
}

bool is_named_by(const std::vector<std::string>& arguments, const Command& command) {
  std::vector<std::string> words = {command.group, command.name};
  std::erase(words, "");
  return std::ranges::mismatch(words, arguments).in1 == words.end();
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

  const Command* parse(std::vector<std::string> arguments) {
    for (const auto& [app, command] : commands_) {
      if (is_named_by(arguments, *command)) arguments = with_full_names(arguments, command->flags);
    }
    std::ranges::reverse(arguments);  // CLI11 takes them from the back.
    try {
      root_.parse(arguments);
    } catch (const CLI::Success& request_for_text) {
      root_.exit(request_for_text);
      return nullptr;
    } catch (const CLI::ParseError& error) {
      fail("{} (see `{} --help`)", error.what(), words_so_far());
    }
    for (const auto& [app, command] : commands_) {
      if (app->parsed()) return command;
    }
    fail("a command is required (see `{} --help`)", words_so_far());
  }

 private:
  void add_command(CLI::App& app, const Command& command) {
    commands_[&app] = &command;
    for (const Flag& flag : command.flags) {
      std::visit([&](auto* target) { add_option(app, flag, *target); }, flag.target);
    }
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
  std::map<const CLI::App*, const Command*> commands_;
};

}  // namespace

const Command* parse_command_line(const std::vector<Command>& commands,
                                  std::vector<std::string> arguments) {
  return Parser(commands).parse(std::move(arguments));
}

}  // namespace sailfin
