#pragma once

#include <filesystem>
#include <string>

#include "core/json.h"
#include "text/template/value.h"

namespace sailfin::jinja {

Value to_value(const Json& json);

/// As the filter `tojson` prints it.
std::string spaced_json(const Json& json);

/// The dict in a JSON file, or an empty one if there is no such file. Throws Error, naming it.
Value read_dict_if_present(const std::filesystem::path& path);

}  // namespace sailfin::jinja
