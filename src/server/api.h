#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "chat/chat_style.h"
#include "sailfin/engine.h"
#include "server/api_error.h"
#include "server/http/http.h"
#include "server/metrics/metrics.h"

namespace sailfin {

class HandOver;

struct ApiOptions {
  /// As it was loaded.
  std::string model;
  /// What requests may call it: at least one name. Replies use the first.
  std::vector<std::string> names;
  std::string version;
  ChatStyle style;
  std::shared_ptr<Metrics> metrics = std::make_shared<Metrics>(names.at(0));
  /// False gives all requests one priority.
  bool honours_priority = true;
  /// Whether a reply of one choice has `metrics`.
  bool times_replies = false;
  /// Whether a chat's `kv_transfer_params` may replace its prompt, unseen by a gateway that checks
  /// the messages.
  bool takes_prompt_ids = false;
  /// The limit of /tokenize.
  std::optional<int> most_tokenized;
  /// The default of the field `return_tokens_as_token_ids`.
  bool returns_token_ids = false;
  /// Whatever `stream_options` says, a stream ends with its usage, or has it in every chunk too.
  bool forces_last_usage = false;
  bool forces_all_usage = false;
  /// As the engine was started.
  bool caches_prefixes = false;
  /// Whether requests may load and unload adapters.
  bool updates_loras = false;
  /// The body of /kv_event_sources.
  std::string event_sources = "{}";
  /// Null without --kv-transfer-config. It must outlive the routes.
  HandOver* hand_over = nullptr;
};

/// What a route asks of those that stand before it.
struct RoutePolicy {
  enum class Entry : std::uint8_t {
    kAlways,
    /// It gets a 503 once a shutdown has begun.
    kUntilShutdown,
    /// It also needs a place in the queue.
    kQueued
  };

  Entry entry = Entry::kAlways;
  bool needs_key = true;
  const Protocol* protocol = &kCompletionsProtocol;
  /// Whether a model that embeds or reranks refuses it.
  bool needs_generator = false;
};

/// That of the request's route. One that has no route needs the key to learn so.
RoutePolicy policy_of(const HttpRequest& request);

/// The route's path as the docs give it, if there is one.
std::optional<std::string> route_named_by(std::string_view path);

/// The routes of docs/api.md.
HttpHandler make_api(Engine& engine, ApiOptions options);

}  // namespace sailfin
