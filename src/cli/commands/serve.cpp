#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cmath>
#include <csignal>
#include <cstdint>
#include <cstdlib>
#include <memory>
#include <random>
#include <sstream>
#include <utility>

#include "cli/commands/commands.h"
#include "cli/commands/local_server.h"
#include "cli/failure_watch.h"
#include "core/environment.h"
#include "core/error.h"
#include "engine/executor/follower.h"
#include "options/compat/foreign_flags.h"
#include "options/compat/variables.h"
#include "options/engine_flags.h"
#include "server/api.h"
#include "server/fleet/event_publisher.h"
#include "server/fleet/other_nodes.h"
#include "server/fleet/page_exchange.h"
#include "server/http/http_server.h"
#include "server/lora_routes.h"
#include "server/metrics/exchange_log.h"
#include "server/metrics/load_log.h"
#include "server/middleware/access.h"
#include "server/middleware/admission.h"
#include "server/middleware/heartbeat.h"
#include "server/middleware/load_report.h"
#include "server/middleware/protocol_errors.h"
#include "server/middleware/root_path.h"

namespace sailfin {
namespace {

constexpr std::chrono::seconds kLoadLogPeriod(10);
constexpr double kMostSeconds = 1e6;
/// The first node gets its signal a little later, or has a last step to end.
constexpr unsigned kFollowerExtraSeconds = 5;

struct ServeOptions : LocalServerOptions {
  std::string host = "127.0.0.1";
  std::int64_t port = 8000;
  std::optional<std::int64_t> server_port;
  std::string socket_path;
  std::string root_path;
  double keep_alive_interval = 0;
  std::vector<std::string> api_keys;
  std::vector<std::string> allowed_origins;
  std::string certificate_file;
  std::string key_file;
  bool makes_request_ids = false;
  bool times_replies = false;
  bool takes_prompt_ids = false;
  std::optional<int> most_tokenized;
  bool logs_stats = true;
  bool has_seed = false;
  QueueLimits queue;
  double shutdown_timeout = 30;
  std::string logging_config;
  bool logs_access = false;
  std::string quiet_routes;
  std::string events_config;
  std::string transfer_config;
};

AccessRules access_rules_of(const ServeOptions& options) {
  AccessRules rules = {.api_keys = options.api_keys,
                       .makes_request_ids = options.makes_request_ids};
  if (std::ranges::count(rules.api_keys, "") > 0) fail("--api-key must not be empty");
  if (const auto key = environment_variable("VLLM_API_KEY"); key && rules.api_keys.empty()) {
    rules.api_keys = {*key};
  }
  for (std::string origins : options.allowed_origins) {
    // vLLM takes a JSON array, which the parser has split but left quoted.
    std::erase_if(origins, [](char letter) { return letter == '"' || letter == '\''; });
    std::ranges::replace(origins, ',', ' ');
    std::istringstream words(origins);
    for (std::string origin; words >> origin;) rules.allowed_origins.push_back(origin);
  }
  return rules;
}

AccessLog access_log_of(const ServeOptions& options) {
  AccessLog log = {.is_on = options.logs_access};
  std::istringstream routes(options.quiet_routes);
  for (std::string route; std::getline(routes >> std::ws, route, ',');)
    log.quiet_routes.push_back(route);
  return log;
}

std::optional<TransferConfig> transfer_config_of(const ServeOptions& options) {
  const EngineOptions& engine = options.engine;
  if (options.transfer_config.empty()) {
    if (!engine.kv_transfer_secret_file.empty() && engine.nnodes == 1) {
      fail("--kv-transfer-secret-file needs --kv-transfer-config, or --nnodes above 1");
    }
  } else if (!engine.enable_prefix_caching) {
    fail("--kv-transfer-config needs --enable-prefix-caching");
  }
  return read_transfer_config(options.transfer_config, engine.kv_transfer_secret_file);
}

std::optional<TlsContext> tls_of(const ServeOptions& options) {
  if (!options.certificate_file.empty())
    return TlsContext(options.certificate_file, options.key_file);
  if (!options.key_file.empty()) fail("--ssl-keyfile needs --ssl-certfile");
  return std::nullopt;
}

/// With one seed, replicas and restarts would all answer a prompt with the same samples.
EngineOptions engine_options_of(const ServeOptions& options) {
  EngineOptions engine = with_foreign_variables(options.engine);
  if (!options.has_seed && !engine.deterministic) {
    std::random_device entropy;
    engine.seed = std::uniform_int_distribution<std::int64_t>()(entropy);
  }
  return engine;
}

void exit_at_once(int /*signal*/) { std::_Exit(EXIT_SUCCESS); }

/// Loading cannot be interrupted, and has nothing to save: a download resumes by itself.
/// The server takes these signals over once it runs.
void exit_on_signals() {
  for (const int signal : {SIGINT, SIGTERM}) std::signal(signal, exit_at_once);
}

/// All nodes are often told to stop at once, and the first needs the others to finish its requests.
/// It dismisses them when it has. The alarm is for a node that was told alone.
void outlast_first_node(double shutdown_timeout) {
  if (shutdown_timeout == 0) return;
  static std::atomic<unsigned> seconds;
  seconds = static_cast<unsigned>(std::ceil(shutdown_timeout)) + kFollowerExtraSeconds;
  std::signal(SIGALRM, exit_at_once);
  std::signal(SIGTERM, [](int /*signal*/) {
    std::signal(SIGTERM, exit_at_once);
    alarm(seconds);
  });
}

void check_seconds(const char* flag, double seconds) {
  if (seconds >= 0 && seconds <= kMostSeconds) return;
  fail("{} must be from 0 to {} seconds, not {}", flag, kMostSeconds, seconds);
}

int serve(const ServeOptions& options) {
  check_seconds("--shutdown-timeout", options.shutdown_timeout);
  check_seconds("--sse-keep-alive-interval", options.keep_alive_interval);
  if (!std::in_range<std::uint16_t>(options.port)) {
    fail("--port must be from 0 to 65535, not {}", options.port);
  }
  AccessRules rules = access_rules_of(options);
  const std::optional<EventsConfig> events = read_events_config(options.events_config);
  const std::optional<TransferConfig> transfers = transfer_config_of(options);
  const bool updates_loras = environment_flag(kLoraUpdatesVariable).value_or(false);
  options.check();
  exit_on_signals();
  if (options.engine.node_rank > 0) {
    follow_leader(with_foreign_variables(options.engine), exit_for_failure, [&](NodePages pages) {
      outlast_first_node(options.shutdown_timeout);
      return serve_first_node(transfers, std::move(pages));
    });
    return EXIT_SUCCESS;
  }
  HttpServer server({options.host, static_cast<int>(options.port), options.socket_path},
                    tls_of(options));
  Engine engine(engine_options_of(options));
  ApiOptions api = options.api_for(engine);
  api.times_replies = options.times_replies;
  api.takes_prompt_ids = options.takes_prompt_ids;
  api.most_tokenized = options.most_tokenized;
  api.updates_loras = updates_loras;
  if (events) api.event_sources = publish_events(engine, *events);
  const std::unique_ptr<HandOver> hand_over =
      transfers ? open_page_exchange(engine, *transfers, api.metrics) : nullptr;
  api.hand_over = hand_over.get();
  const std::jthread failure_watch = start_failure_watch(engine);
  std::jthread load_log;
  if (options.logs_stats) load_log = start_load_log(engine, *api.metrics, kLoadLogPeriod);
  Admission admission(engine, options.queue);
  const HttpHandler routes =
      with_heartbeats(with_load_reports(make_api(engine, api), engine),
                      std::chrono::duration<double>(options.keep_alive_interval));
  const HttpHandler handler =
      with_protocol_errors(with_access_rules(with_admission(routes, admission), std::move(rules)));
  server.run(with_root_path(handler, options.root_path),
             {.timeout = std::chrono::duration<double>(options.shutdown_timeout),
              .on_begin = [&] { admission.close(); },
              .on_timeout = [&] { admission.cut_off(); }},
             observe_exchanges(api.metrics, access_log_of(options), options.root_path));
  exit_on_signals();
  watch_exit(engine, std::chrono::duration<double>(options.engine.watchdog_timeout));
  return EXIT_SUCCESS;
}

}  // namespace

Command serve_command() {
  const auto options = std::make_shared<ServeOptions>();
  options->engine.offloads_kv_by_default = true;
  std::vector<Flag> flags = {
      {"host", &options->host, "The address to listen on. 0.0.0.0 lets other machines in."},
      {"port", &options->port, "The port to listen on. 0 picks a free one, which the log gives."},
      {.name = "server-port",
       .target = &options->server_port,
       .help = "The same, and it wins: beside it, ATOM's --port is an internal one.",
       .convert =
           [options](const std::string& /*value*/) {
             options->port = options->server_port.value_or(options->port);
           },
       .stands_for = "port",
       .outlasts_that = true},
      {"uds", &options->socket_path,
       "A Unix domain socket to listen on, in place of --host and --port."},
      {"sse-keep-alive-interval", &options->keep_alive_interval,
       "The seconds of silence after which a stream gets a comment, or a `ping` on /v1/messages. "
       "With 0 there are no comments, and a `ping` takes 10."},
      {"root-path",
       &options->root_path,
       "A proxy's prefix, such as `/llm`. Every route answers with it and without.",
       {"fastapi-root-path"}},
      {"enable-force-include-usage", &options->forces_all_usage,
       "Put the usage in every chunk of a streamed completion or chat, and in a last one."},
      {"stream-response-default-include-usage", &options->forces_last_usage,
       "Put it in that last one alone."},
      {"api-key", &options->api_keys,
       "Keys, of which a request needs one. The default is VLLM_API_KEY."},
      {.name = "allowed-origins",
       .target = &options->allowed_origins,
       .help =
           "The web origins whose pages may call the server, beside its own and local ones. `*` is "
           "all.",
       .may_be_empty = true},
      {.name = "ssl-certfile",
       .target = &options->certificate_file,
       .help = "A PEM certificate chain, with which the server speaks HTTPS."},
      {.name = "ssl-keyfile",
       .target = &options->key_file,
       .help = "Its PEM key, unless that is in the same file."},
      {"enable-request-id-headers", &options->makes_request_ids,
       "Give an X-Request-Id header to the response to a request that has none."},
      {"enable-per-request-metrics", &options->times_replies,
       "Add `metrics`, with its timings, to a completion or chat of one choice."},
      {"enable-prompt-token-ids", &options->takes_prompt_ids,
       "Let `kv_transfer_params.prompt_token_ids` replace a chat's prompt."},
      {"max-tokenize-tokens", &options->most_tokenized,
       "The most tokens that /tokenize gives. A longer text gets a 400."},
      {"log-stats",
       &options->logs_stats,
       "Log the throughput and the load every 10 s.",
       {"!disable-log-stats"}},
      {.name = "logging-config",
       .target = &options->logging_config,
       .help = "With `{\"formatter\": \"json\"}`, each line of the log is a JSON object.",
       .convert =
           [options](const std::string& /*value*/) { configure_logging(options->logging_config); }},
      {"access-log",
       &options->logs_access,
       "Log each request's client, route, status and time.",
       {"!disable-uvicorn-access-log"}},
      {"disable-access-log-for-endpoints", &options->quiet_routes,
       "Routes that it leaves out, as in `/health,/metrics`."},
      {"kv-events-config", &options->events_config,
       "A JSON object in vLLM's shape, which publishes what is cached to routers."},
      {"kv-transfer-config", &options->transfer_config,
       "A JSON object in vLLM's shape, with which one server prefills and another decodes."},
      {.name = "max-queued-requests",
       .target = &options->queue.requests,
       .help = "How many requests may wait. Further ones get a 503.",
       .aliases = {"max-num-queued-reqs"}},
      {.name = "shutdown-timeout",
       .target = &options->shutdown_timeout,
       .help = "The seconds that running requests have to finish after SIGTERM."},
  };
  for (const auto& group :
       {request_flags(*options), chat_flags(*options), foreign_server_flags()}) {
    flags.insert(flags.end(), group.begin(), group.end());
  }
  flags = with_engine_flags(options->engine, flags);
  flag_called("seed", flags).convert = [options](const std::string& /*value*/) {
    options->has_seed = true;
  };
  return {.name = "serve",
          .summary = "Serve a model over an OpenAI-compatible HTTP API.",
          .flags = std::move(flags),
          .run = [options] { return serve(*options); }};
}

}  // namespace sailfin
