#pragma once

#include <string>
#include <vector>

#include "cli/terminal/local_api.h"
#include "options/flag.h"
#include "sailfin/engine.h"
#include "server/api.h"

namespace sailfin {

/// What `sailfin serve` has too.
struct LocalServerOptions {
  EngineOptions engine;
  std::vector<std::string> served_model_names;
  std::string tool_call_parser = "auto";
  std::string reasoning_parser = "auto";
  std::string effort_map;
  bool trusts_templates = false;
  bool reads_tool_calls = true;
  bool honours_priority = true;
  bool returns_token_ids = false;
  bool forces_last_usage = false;
  bool forces_all_usage = false;

  /// What requests may call the model. Replies use the first.
  std::vector<std::string> names() const;
  /// Throws Error for a mistake that should show before a long download.
  void check() const;
  ApiOptions api_for(const Engine& loaded) const;
};

/// The flags of `sailfin serve` that shape a chat's prompt and find its reasoning.
std::vector<Flag> chat_flags(LocalServerOptions& options);
/// Those that only matter to whole requests: the model's names, tools and priorities.
std::vector<Flag> request_flags(LocalServerOptions& options);

/// An engine and the server's routes, for a command that is its own client. If the engine fails,
/// the next wait ends the process.
struct LocalServer {
  /// Loads the model. Throws Error.
  explicit LocalServer(const LocalServerOptions& options);

  Engine engine;
  terminal::LocalApi api;
};

}  // namespace sailfin
