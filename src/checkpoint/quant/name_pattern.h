#pragma once

#include <functional>
#include <string>

namespace sailfin {

/// Chooses modules by their names, with or without the prefixes of text_names.h.
using NamePattern = std::function<bool(const std::string& module)>;

NamePattern exact_name(std::string name);
/// The module of that name, and those within it.
NamePattern name_or_parent(std::string name);
/// As Python's fnmatch: `*` crosses dots.
NamePattern glob(std::string pattern);

// As Python's re.match and re.search. Both throw Error for a malformed expression.
NamePattern regex_at_start(const std::string& expression);
NamePattern regex_anywhere(const std::string& expression);

}  // namespace sailfin
