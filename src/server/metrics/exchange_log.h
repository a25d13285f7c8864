#pragma once

#include <memory>
#include <string>
#include <vector>

#include "server/http/http.h"

namespace sailfin {

class Metrics;

struct AccessLog {
  bool is_on = false;
  /// Routes that get no line.
  std::vector<std::string> quiet_routes;
};

/// Counts each request by its route and status, and may log it. A path that is no route, and a
/// query, may hold a user's text, so neither is kept. `root` is as in with_root_path().
HttpObserver observe_exchanges(std::shared_ptr<Metrics> metrics, AccessLog log, std::string root);

}  // namespace sailfin
