#pragma once

#include <memory>
#include <string>
#include <vector>

#include "chat/chat_style.h"
#include "sailfin/engine.h"
#include "server/http.h"
#include "server/metrics.h"

namespace sailfin {

struct ApiOptions {
  /// As it was loaded.
  std::string model;
  /// What requests may call it: at least one name. Replies use the first.
  std::vector<std::string> names;
  std::string version;
  ChatStyle style;
  std::shared_ptr<Metrics> metrics = std::make_shared<Metrics>(names.at(0));
};

/// The routes of docs/api.md.
HttpHandler make_api(Engine& engine, ApiOptions options);

}  // namespace sailfin
