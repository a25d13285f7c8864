#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

namespace sailfin {

/// The target of another engine's flag, which has no variable here.
struct Foreign {
  enum class Treatment { kRefused, kConverted, kIgnored };
  enum class Takes { kNothing, kValue, kValues };

  Treatment treatment;
  /// A switch takes nothing, and its value is "true", or "false" in its `--no-` form.
  Takes takes;
  /// The values of a refused flag that ask for nothing.
  std::vector<std::string> accepted;
};

/// One row of a command's table of flags. What the target holds before parsing is the default.
struct Flag {
  /// Without the dashes. A bool also gets `--no-NAME`.
  std::string name;
  /// An int is a count, and an optional one a limit that can be `auto`. An unsigned one is bytes.
  std::variant<std::string*, bool*, double*, std::int64_t*, std::optional<double>*,
               std::optional<std::int64_t>*, int*, std::optional<int>*, std::vector<int>*,
               std::vector<std::string>*, std::optional<std::uint64_t>*, Foreign>
      target;
  std::string help;
  /// What other engines call it. After a `!`, an alias stands for `--no-NAME`. One that
  /// starts with a dash is spelled with that dash alone.
  std::vector<std::string> aliases;
  /// Whether the value may also stand alone, without the flag.
  bool is_positional = false;
  /// If there are any, the flag may be given no value, and then has the first. Only these count as
  /// its value without a `=`, since the model's name may follow a bare flag.
  std::vector<std::string> choices;
  /// Runs with the flag's last value if it was given, once every target is set.
  std::function<void(const std::string& value)> convert;
  /// The flag that `convert` sets, so that the command line can win over a config file.
  std::string stands_for;
  /// Whether it counts beside that flag even if that is given after it.
  bool outlasts_that = false;
  /// Whether a list of texts may be `[]`.
  bool may_be_empty = false;
  /// Whether a positional flag may be left out.
  bool is_optional = false;

  const Foreign* foreign() const { return std::get_if<Foreign>(&target); }
  bool is_switch() const;
};

/// The one of that name, which must exist.
Flag& flag_called(std::string_view name, std::vector<Flag>& flags);

/// Values by the name of their flag.
using FlagValues = std::map<std::string, std::string>;

/// A positive integer, with vLLM's suffixes: 32k is 32000, 1.5k is 1500 and 32K is 32768.
/// Throws Error, naming `flag`.
int parse_count(std::string_view text, std::string_view flag);

/// The same for a number of bytes, such as 20g or 20G.
std::uint64_t parse_bytes(std::string_view text, std::string_view flag);

/// A count, or nothing for `auto` and -1.
std::optional<int> parse_limit(std::string_view text, std::string_view flag);

/// One of Flag::aliases, as it is typed.
std::string spelling_of_alias(const std::string& alias);

/// Spells each flag as `flags` do, whether it has `_` for `-`, is an alias, or is cut short. A bare
/// flag gains its value. Values and unknown flags stay as they are. Throws Error for a short form
/// that fits several flags.
std::vector<std::string> with_full_names(std::vector<std::string> arguments,
                                         const std::vector<Flag>& flags);

/// The flag of an argument that has its full name, or null.
const Flag* flag_named_by(std::string_view argument, const std::vector<Flag>& flags);

/// Removes the foreign flags from arguments with full names. Throws Error if one lacks its value.
FlagValues take_foreign_flags(std::vector<std::string>& arguments, const std::vector<Flag>& flags);

/// The spelling that an unknown flag is probably a typo of.
std::optional<std::string> nearest_spelling(std::string_view argument,
                                            const std::vector<Flag>& flags);

}  // namespace sailfin
