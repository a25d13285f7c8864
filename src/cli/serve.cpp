#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cmath>
#include <csignal>
#include <cstdint>
#include <cstdlib>
#include <iterator>
#include <memory>
#include <utility>

#include "cli/command.h"
#include "cli/engine_flags.h"
#include "cli/failure_watch.h"
#include "cli/foreign_flags.h"
#include "core/environment.h"
#include "core/error.h"
#include "core/version.h"
#include "engine/follower.h"
#include "server/access.h"
#include "server/admission.h"
#include "server/api.h"
#include "server/http_server.h"
#include "server/load_log.h"

namespace sailfin {
namespace {

constexpr std::chrono::seconds kLoadLogPeriod(10);
constexpr double kLongestShutdown = 1e6;
/// The first host gets its signal a little later, or has a last step to end.
constexpr unsigned kFollowerExtraSeconds = 5;

struct ServeOptions {
  EngineOptions engine;
  std::string host = "127.0.0.1";
  std::int64_t port = 8000;
  std::optional<std::int64_t> server_port;
  std::vector<std::string> served_model_names;
  std::vector<std::string> api_keys;
  std::vector<std::string> allowed_origins;
  std::string certificate_file;
  std::string key_file;
  std::string tool_call_parser = "auto";
  std::string reasoning_parser = "auto";
  bool reads_tool_calls = true;
  bool logs_stats = true;
  QueueLimits queue;
  double shutdown_timeout = 30;
};

AccessRules access_rules_of(const ServeOptions& options) {
  AccessRules rules = {.api_keys = options.api_keys};
  if (std::ranges::count(rules.api_keys, "") > 0) fail("--api-key must not be empty");
  if (const auto key = environment_variable("VLLM_API_KEY"); key && rules.api_keys.empty()) {
    rules.api_keys = {*key};
  }
  if (!options.allowed_origins.empty()) rules.allowed_origins = options.allowed_origins;
  // vLLM takes a JSON array, which the parser has split but left quoted.
  for (std::string& origin : rules.allowed_origins) {
    std::erase_if(origin, [](char letter) { return letter == '"' || letter == ' '; });
  }
  return rules;
}

std::optional<TlsContext> tls_of(const ServeOptions& options) {
  if (!options.certificate_file.empty())
    return TlsContext(options.certificate_file, options.key_file);
  if (!options.key_file.empty()) fail("--ssl-keyfile needs --ssl-certfile");
  return std::nullopt;
}

ChatStyle chat_style_of(const ServeOptions& options, const Engine* engine) {
  const auto calls = choose_call_syntax(options.tool_call_parser, engine);
  return {.reasoning = choose_reasoning_tags(options.reasoning_parser, engine),
          .calls = options.reads_tool_calls ? calls : std::nullopt};
}

void exit_at_once(int /*signal*/) { std::_Exit(EXIT_SUCCESS); }

/// Loading cannot be interrupted, and has nothing to save: a download resumes by itself.
/// The server takes these signals over once it runs.
void exit_on_signals() {
  for (const int signal : {SIGINT, SIGTERM}) std::signal(signal, exit_at_once);
}

/// All hosts are often told to stop at once, and the first needs the others to finish its requests.
/// It dismisses them when it has. The alarm is for a host that was told alone.
void outlast_first_host(double shutdown_timeout) {
  if (shutdown_timeout == 0) return;
  static std::atomic<unsigned> seconds;
  seconds = static_cast<unsigned>(std::ceil(shutdown_timeout)) + kFollowerExtraSeconds;
  std::signal(SIGALRM, exit_at_once);
  std::signal(SIGTERM, [](int /*signal*/) {
    std::signal(SIGTERM, exit_at_once);
    alarm(seconds);
  });
}

int serve(const ServeOptions& options) {
  if (!(options.shutdown_timeout >= 0 && options.shutdown_timeout <= kLongestShutdown)) {
    fail("--shutdown-timeout must be from 0 to {} seconds, not {}", kLongestShutdown,
         options.shutdown_timeout);
  }
  if (!std::in_range<std::uint16_t>(options.port)) {
    fail("--port must be from 0 to 65535, not {}", options.port);
  }
  AccessRules rules = access_rules_of(options);
  chat_style_of(options, nullptr);  // A wrong name should show before a long download.
  check_peer_settings(options.engine);
  exit_on_signals();
  if (options.engine.node_rank > 0) {
    follow_leader(options.engine, exit_for_failure,
                  [&] { outlast_first_host(options.shutdown_timeout); });
    return EXIT_SUCCESS;
  }
  HttpServer server(options.host, static_cast<int>(options.port), tls_of(options));
  Engine engine(options.engine);
  const ApiOptions api = {.model = options.engine.model,
                          .names = options.served_model_names.empty()
                                       ? std::vector{options.engine.model}
                                       : options.served_model_names,
                          .version = kVersion,
                          .style = chat_style_of(options, &engine)};
  const std::jthread failure_watch = start_failure_watch(engine);
  std::jthread load_log;
  if (options.logs_stats) load_log = start_load_log(engine, *api.metrics, kLoadLogPeriod);
  Admission admission(engine, options.queue);
  const HttpHandler handler =
      with_access_rules(with_admission(make_api(engine, api), admission), std::move(rules));
  server.run(handler, {.timeout = std::chrono::duration<double>(options.shutdown_timeout),
                       .on_begin = [&] { admission.close(); },
                       .on_timeout = [&] { admission.cut_off(); }});
  exit_on_signals();
  watch_exit(engine, std::chrono::duration<double>(options.engine.watchdog_timeout));
  return EXIT_SUCCESS;
}

}  // namespace

Command serve_command() {
  const auto options = std::make_shared<ServeOptions>();
  std::vector<Flag> flags = {
      {"host", &options->host, "The address to listen on. 0.0.0.0 lets other machines in."},
      {"port", &options->port, "The port to listen on. 0 picks a free one, which the log gives."},
      {.name = "server-port",
       .target = &options->server_port,
       .help = "The same, and it wins: beside it, ATOM's --port is an internal one.",
       .generation = 1,
       .convert =
           [options](const std::string& /*value*/) {
             options->port = options->server_port.value_or(options->port);
           },
       .stands_for = "port"},
      {"served-model-name", &options->served_model_names,
       "The names that requests may use, in place of the model's own."},
      {"api-key", &options->api_keys,
       "Keys, of which a request needs one. The default is VLLM_API_KEY."},
      {"allowed-origins", &options->allowed_origins,
       "The web origins whose pages may call the server. The default is all."},
      {.name = "ssl-certfile",
       .target = &options->certificate_file,
       .help = "A PEM certificate chain, with which the server speaks HTTPS.",
       .generation = 1},
      {.name = "ssl-keyfile",
       .target = &options->key_file,
       .help = "Its PEM key, unless that is in the same file.",
       .generation = 1},
      {.name = "chat-template",
       .target = &options->engine.chat_template,
       .help = "A Jinja file, or its text, in place of the model's chat template.",
       .generation = 1},
      {.name = "default-chat-template-kwargs",
       .target = &options->engine.default_chat_template_kwargs,
       .help = "A JSON object of template variables, which a request's own override.",
       .generation = 1},
      {"tool-call-parser", &options->tool_call_parser,
       "`auto`, `none`, `hermes`, `llama3_json`, `mistral` or `minimax_m3`."},
      {"enable-auto-tool-choice", &options->reads_tool_calls, "Let the model call tools."},
      {.name = "reasoning-parser",
       .target = &options->reasoning_parser,
       .help = "`auto`, `none`, `qwen3`, `deepseek_r1` or `minimax_m3`.",
       .convert =
           [options](const std::string& name) {
             // SGLang's name for models whose template opens the tag, which is noticed here anyway.
             if (name == "qwen3-thinking") options->reasoning_parser = "qwen3";
           }},
      {"log-stats",
       &options->logs_stats,
       "Log the throughput and the load every 10 s.",
       {"!disable-log-stats"}},
      // These two were released as other engines' flags, and keep their short forms.
      {.name = "max-queued-requests",
       .target = &options->queue.requests,
       .help = "How many requests may wait. Further ones get a 503.",
       .aliases = {"max-num-queued-reqs"},
       .generation = 1},
      {.name = "shutdown-timeout",
       .target = &options->shutdown_timeout,
       .help = "The seconds that running requests have to finish after SIGTERM.",
       .generation = 1},
  };
  std::ranges::move(foreign_server_flags(), std::back_inserter(flags));
  return {.name = "serve",
          .summary = "Serve a model over an OpenAI-compatible HTTP API.",
          .flags = with_engine_flags(options->engine, flags),
          .run = [options] { return serve(*options); }};
}

}  // namespace sailfin
