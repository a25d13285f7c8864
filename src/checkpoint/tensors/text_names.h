#pragma once

#include <string>
#include <vector>

// A checkpoint that also sees images keeps its text model under "language_model." or
// "model.language_model.". Sailfin names that model's parts as if it stood alone.

namespace sailfin {

/// From a tensor's name in the files to Sailfin's.
std::string without_text_prefix(const std::string& name);

/// Sailfin's name for a module or a tensor, and then those that the files may have for it.
std::vector<std::string> with_text_prefixes(const std::string& name);

bool mentions_text_prefix(const std::string& text);

}  // namespace sailfin
