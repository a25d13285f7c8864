#include "options/compat/flag_group.h"

#include <fmt/format.h>
#include <strings.h>

#include <algorithm>
#include <cctype>
#include <sstream>
#include <string_view>

#include "core/error.h"
#include "core/log.h"

namespace sailfin {
namespace {

using Takes = Foreign::Takes;
using Treatment = Foreign::Treatment;

std::vector<std::string> split(std::string_view text, char separator) {
  std::vector<std::string> parts;
  std::istringstream stream{std::string(text)};
  for (std::string part; std::getline(stream, part, separator);) parts.push_back(part);
  return parts;
}

void refuse_unless_accepted(const std::string& name, const Foreign& foreign, const char* reason,
                            const std::string& value) {
  const auto is_given = [&](const std::string& known) {
    return strcasecmp(known.c_str(), value.c_str()) == 0;
  };
  if (foreign.takes == Takes::kNothing ? is_given("false")
                                       : std::ranges::any_of(foreign.accepted, is_given))
    return;
  if (foreign.accepted.empty()) fail("--{} is not supported: {}; leave it out", name, reason);
  fail("--{} is not supported as '{}': {}; leave it out, or give {}", name, value, reason,
       fmt::join(foreign.accepted, " or "));
}

Flag flag_of(const FlagGroup& group, const std::string& entry) {
  const std::size_t equals = entry.find('=');
  Foreign foreign = {group.treatment, Takes::kNothing};
  if (entry.ends_with("=...")) {
    foreign.takes = Takes::kValues;
  } else if (equals != std::string::npos) {
    foreign.takes = Takes::kValue;
    foreign.accepted = split(entry.substr(equals + 1), ',');
  }
  const std::vector<std::string> names = split(entry.substr(0, equals), '|');
  Flag flag = {.name = names.front(),
               .target = foreign,
               .help = fmt::format("{}.", group.reason),
               .aliases = {names.begin() + 1, names.end()}};
  flag.help.front() = static_cast<char>(std::toupper(flag.help.front()));
  flag.convert = [name = flag.name, foreign, reason = group.reason](const std::string& value) {
    if (foreign.treatment == Treatment::kIgnored) {
      log_info("--{} changes nothing: {}", name, reason);
    } else {
      refuse_unless_accepted(name, foreign, reason, value);
    }
  };
  return flag;
}

}  // namespace

std::vector<Flag> flags_of(std::initializer_list<FlagGroup> groups) {
  std::vector<Flag> flags;
  for (const FlagGroup& group : groups) {
    for (const std::string& entry : split(group.flags, ' ')) flags.push_back(flag_of(group, entry));
  }
  return flags;
}

}  // namespace sailfin
