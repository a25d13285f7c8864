#pragma once

#include <string>
#include <vector>

#include "options/command.h"

namespace sailfin {

/// Sets the flags of the command that `arguments` name, and returns that command. Returns null
/// after printing the help or the version. Throws Error for arguments that make no sense.
const Command* parse_command_line(const std::vector<Command>& commands,
                                  std::vector<std::string> arguments);

}  // namespace sailfin
