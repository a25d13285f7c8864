#include <fmt/chrono.h>
#include <fmt/format.h>
#include <strings.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <ctime>
#include <filesystem>
#include <iterator>
#include <memory>
#include <utility>

#include "checkpoint/hub/model_folder.h"
#include "cli/bench/draft_counts.h"
#include "cli/bench/remote_server.h"
#include "cli/bench/replay/replay.h"
#include "cli/commands/commands.h"
#include "cli/commands/workload_flags.h"
#include "core/environment.h"
#include "core/error.h"
#include "core/log.h"
#include "options/engine_flags.h"
#include "server/http/file_limit.h"
#include "text/tokenizer/tokenizer.h"

namespace sailfin {
namespace {

constexpr std::int64_t kOwnPort = 8000;
constexpr std::int64_t kSglangPort = 30000;

struct BenchServeOptions {
  bench::WorkloadOptions workload;
  bench::ReplayOptions replay;
  std::int64_t seed = 0;

  std::string backend = "openai";
  std::string base_url;
  std::string host = "127.0.0.1";
  std::optional<std::int64_t> port;
  std::string endpoint;
  std::vector<std::string> headers;
  double ready_check_timeout = 0;
  bool flush_cache = false;

  std::string model;
  std::string served_model_name;
  std::string tokenizer;
  int vocab_size = 32000;

  std::string output_file;
  bool save_result = false;
  std::string result_dir;
  std::string result_filename;
  bool append_result = false;
};

/// The names that vLLM's and SGLang's benchmarks give to OpenAI's two routes.
constexpr auto kBackends = std::to_array<std::string_view>(
    {"openai", "openai-chat", "vllm", "vllm-chat", "sglang", "sglang-oai", "sglang-oai-chat"});

std::string endpoint_of(const BenchServeOptions& options) {
  if (std::ranges::count(kBackends, options.backend) == 0) {
    fail("--backend must be one of {}, not '{}'", fmt::join(kBackends, ", "), options.backend);
  }
  if (options.endpoint.empty()) {
    return options.backend.ends_with("-chat") ? "/v1/chat/completions" : "/v1/completions";
  }
  if (!options.endpoint.starts_with('/')) {
    fail("--endpoint must be a path such as /v1/completions, not '{}'", options.endpoint);
  }
  return options.endpoint;
}

std::vector<std::string> base_urls_of(const BenchServeOptions& options) {
  if (std::string_view url = options.base_url; !url.empty()) {
    // OpenAI's clients count /v1 as part of the base.
    for (const std::string_view suffix : {"/", "/v1"}) {
      if (url.ends_with(suffix)) url.remove_suffix(suffix.size());
    }
    return {std::string(url)};
  }
  const auto port = options.port.value_or(kOwnPort);
  if (port < 1 || !std::in_range<std::uint16_t>(port)) {
    fail("--port must be from 1 to 65535, not {}", port);
  }
  const bool is_ipv6 = options.host.find(':') != std::string::npos;
  const auto url_at = [&](std::int64_t number) {
    return fmt::format("http://{}:{}", is_ipv6 ? '[' + options.host + ']' : options.host, number);
  };
  // SGLang's published lines name no port, whichever program they start as the server.
  if (!options.port && options.backend.starts_with("sglang"))
    return {url_at(kSglangPort), url_at(port)};
  return {url_at(port)};
}

std::vector<std::string> headers_of(const BenchServeOptions& options) {
  std::vector<std::string> lines;
  std::optional<std::string> key = environment_variable("OPENAI_API_KEY");
  for (const std::string& header : options.headers) {
    const auto [name, value] = bench::split_pair(header, "header");
    if (strcasecmp(name.c_str(), "Authorization") == 0) key.reset();
    lines.push_back(fmt::format("{}: {}", name, value));
  }
  if (key) lines.push_back("Authorization: Bearer " + *key);
  return lines;
}

std::vector<bench::ResultFile> result_files_of(const BenchServeOptions& options) {
  std::vector<bench::ResultFile> files = {{options.output_file, "output-file", /*appends=*/true}};
  std::string name = options.result_filename;
  if (name.empty()) {
    if (!options.save_result && !options.append_result && options.result_dir.empty()) return files;
    const std::string& label = options.workload.label;
    name = fmt::format("{}-{}qps-{:%Y%m%d-%H%M%S}.json", label.empty() ? options.backend : label,
                       options.workload.load.request_rate, fmt::localtime(std::time(nullptr)));
  }
  files.emplace_back(std::filesystem::path(options.result_dir) / name, "result-filename",
                     options.append_result);
  return files;
}

/// Loads on first use: prompts of token ids need no tokenizer, and no files of the model at all.
class LazyTokenizer {
 public:
  explicit LazyTokenizer(std::string model) : model_(std::move(model)) {}

  const Tokenizer& get() {
    try {
      if (!tokenizer_) tokenizer_.emplace(find_model_folder({model_, "main", false}));
    } catch (const Error& error) {
      fail("prompts of text need the model's tokenizer, which --tokenizer names: {}", error.what());
    }
    return *tokenizer_;
  }

 private:
  std::string model_;
  std::optional<Tokenizer> tokenizer_;
};

std::string first_given(const std::string& preferred, const std::string& otherwise) {
  return preferred.empty() ? otherwise : preferred;
}

std::optional<bench::Replay> replay_of(const BenchServeOptions& options) {
  const std::string& name = options.workload.dataset.name;
  if (bench::is_replayed(name)) {
    if (!options.workload.body.loras.empty()) {
      fail("a replay has one model; name an adapter with --model, in place of --lora-modules");
    }
    return bench::Replay(options.replay, options.workload, options.seed);
  }
  if (options.replay != bench::ReplayOptions()) {
    log_warning(
        "--dataset-name {} does not use the flags of a replay, such as --live-conversations and "
        "--benchmark-duration",
        name);
  }
  return std::nullopt;
}

int bench_serve(const BenchServeOptions& options) {
  const std::string endpoint = endpoint_of(options);
  bench::RemoteServer server(base_urls_of(options), headers_of(options));
  const bench::Workload workload(options.workload, options.seed);
  const std::optional<bench::Replay> replay = replay_of(options);
  const std::vector<bench::ResultFile> files = result_files_of(options);
  raise_file_limit();
  std::signal(SIGPIPE, SIG_IGN);  // A TLS write to a closed connection should fail one request.

  const bench::ModelCard card = server.find_model(
      first_given(options.served_model_name, options.model), options.ready_check_timeout);
  LazyTokenizer tokenizer(first_given(options.tokenizer, first_given(options.model, card.name)));
  bench::BodyOptions body = options.workload.body;
  body.model = card.name;
  body.is_chat = options.backend.ends_with("-chat") || endpoint.ends_with("/chat/completions");

  const auto tokenize = [&](std::string_view text, bool add_special_tokens) {
    return tokenizer.get().encode(text, add_special_tokens);
  };
  const auto make_target = [&](std::vector<bench::BenchRequest> requests) {
    for (bench::BenchRequest& request : requests) {
      if (!body.is_chat || !request.text.empty()) continue;
      request.text = tokenizer.get().decode(request.prompt, /*skip_special_tokens=*/true);
    }
    return server.make_target(endpoint, requests, body);
  };
  bench::Subject subject{
      .backend = options.backend,
      .model_id = card.name,
      .model = {options.vocab_size, card.max_model_len, tokenize},
      .make_target = make_target,
      .draft_counts = [&] { return bench::read_draft_counts(server.metrics()); }};
  if (options.flush_cache) subject.after_warm_up = [&] { server.flush_cache(); };
  const auto run_replay = [&] {
    const bench::BodyWriter writer =
        body.is_chat ? bench::BodyWriter(body, options.vocab_size, tokenizer.get())
                     : bench::BodyWriter(body, options.vocab_size);
    // What a replay's warm-up leaves in the cache is the point of it.
    if (options.flush_cache) server.flush_cache();
    return replay->run({server, endpoint, body, card.max_model_len, writer});
  };
  return workload.publish(subject, replay ? run_replay() : workload.run(subject),
                          "Serving Benchmark Result", files);
}

std::vector<Flag> replay_flags(bench::ReplayOptions& options) {
  auto& [live_conversations, start_min_ratio, start_max_ratio, pace, stand_in] = options;
  return {
      {"live-conversations", &live_conversations, "How many conversations a replay keeps going."},
      {"benchmark-duration", &pace.duration,
       "Ends a replay after so many seconds, in place of --num-prompts."},
      {"gap-scale", &pace.gap_scale, "Multiplies the gaps between turns."},
      {"max-gap", &pace.max_gap, "The most seconds of a gap, before it is multiplied."},
      {"trajectory-start-min-ratio", &start_min_ratio,
       "The first conversations start after at least this share of their turns."},
      {"trajectory-start-max-ratio", &start_max_ratio, "And after at most this share."},
      {"agent-start-len", &stand_in.start_len, "Tokens in the first prompt of `agent`."},
      {"agent-restart-len", &stand_in.restart_len,
       "The context at which it starts anew. `auto` is 256,000, or the model's limit."},
      {"agent-input-len", &stand_in.input_len, "The median of a turn's new tokens."},
      {"agent-output-len", &stand_in.output_len, "The median of a reply's tokens."},
  };
}

}  // namespace

Command bench_serve_command() {
  const auto options = std::make_shared<BenchServeOptions>();
  std::vector<Flag> flags = {
      {"backend", &options->backend, "`openai` for completions, or `openai-chat`."},
      {"base-url", &options->base_url, "The server, in place of --host and --port."},
      {"host", &options->host, "The server's address."},
      {"port", &options->port, "Its port: 8000. With `--backend sglang`, 30000 is tried first."},
      {"endpoint", &options->endpoint, "The route, in place of the one that --backend implies."},
      {"header", &options->headers, "KEY=VALUE pairs to send as HTTP headers."},
      {"ready-check-timeout-sec", &options->ready_check_timeout,
       "How long to wait for the server to come up."},
      {"flush-cache", &options->flush_cache,
       "Empty the server's prefix cache after the warm-up, or before a replay's."},
      {"stream", &options->workload.body.stream, "Ask for streamed replies.", {"!disable-stream"}},
      {"model", &options->model, "The model to ask for, if not the first that the server lists."},
      {"served-model-name", &options->served_model_name, "Its name in the API, if that differs."},
      {"lora-modules", &options->workload.body.loras,
       "The server's adapters, which the requests name in turn."},
      {"tokenizer", &options->tokenizer, "Its tokenizer's folder or hub name, if that differs."},
      {"vocab-size", &options->vocab_size, "Random token ids are below this."},
      trust_remote_code_flag(),
      {"seed", &options->seed, "Seeds the prompts, their lengths and their arrivals."},
      {"output-file", &options->output_file, "A file that gains a line of JSON."},
      {"result-filename", &options->result_filename, "A file of JSON to write anew."},
      {"result-dir", &options->result_dir, "The folder of that file."},
      {"save-result", &options->save_result, "Write that file, under a dated name if it has none."},
      {"append-result", &options->append_result, "Add a line to that file instead."},
  };
  std::ranges::move(replay_flags(options->replay), std::back_inserter(flags));
  return {.group = "bench",
          .name = "serve",
          .summary = "Time many requests to any OpenAI-compatible server.",
          .flags = with_workload_flags(options->workload, flags),
          .run = [options] { return bench_serve(*options); }};
}

}  // namespace sailfin
