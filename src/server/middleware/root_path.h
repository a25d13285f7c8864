#pragma once

#include <string>

#include "server/http/http.h"

namespace sailfin {

/// `path` as the routes know it.
std::string without_root(const std::string& path, const std::string& root);

/// Serves each route under `root` too, as FastAPI does, so a proxy may strip that prefix or not.
/// It must stand before all that looks at a path.
HttpHandler with_root_path(HttpHandler handler, const std::string& root);

}  // namespace sailfin
