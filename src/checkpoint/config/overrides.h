#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "core/json.h"

namespace sailfin {

/// Moves the keys of `text_config` and of `sparse_attention_config` to the top level, where they
/// win, but for those that name the family. Throws Error, naming `source`.
void lift_sections(Json& config, std::string_view source);

/// Replaces keys of `config` with those of `overrides`, which is empty or a JSON object, and
/// returns them. An override takes effect whichever spelling it and the file use. Throws Error.
std::vector<std::string> apply_overrides(std::string_view overrides, Json& config);

}  // namespace sailfin
