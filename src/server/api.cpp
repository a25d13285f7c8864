#include "server/api.h"

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <array>
#include <ctime>
#include <limits>
#include <utility>

#include "core/error.h"
#include "core/json_text.h"
#include "core/log.h"
#include "core/parse_number.h"
#include "engine/request/validation.h"
#include "ops/sampling.h"
#include "server/anthropic/messages_request.h"
#include "server/anthropic/messages_writer.h"
#include "server/api_error.h"
#include "server/hand_over.h"
#include "server/http/blocking_pool.h"
#include "server/http/request_target.h"
#include "server/lora_routes.h"
#include "server/metrics/tokens_per_step.h"
#include "server/openai/generation_request.h"
#include "server/openai/reply_writer.h"
#include "server/openai/responses/response_writer.h"
#include "server/openapi.h"
#include "server/page/browser_page.h"
#include "server/pooling/pooling_response.h"
#include "server/reply/generation.h"
#include "server/reply/probe_writer.h"
#include "server/reply/reply_size.h"
#include "server/request/constraints.h"
#include "server/request/fields.h"
#include "server/request/image_parts.h"
#include "server/request/scheduling_params.h"
#include "server/request/transfer_params.h"
#include "server/request/unsupported_fields.h"
#include "server/sglang/sglang_writer.h"
#include "text/grammar/automaton/work.h"

namespace sailfin {
namespace {

using Response = std::unique_ptr<HttpResponse>;

struct ServedModel {
  Engine& engine;
  ApiOptions options;
  std::time_t created;
  /// Never shown: probes would distort the users' latencies.
  std::shared_ptr<Metrics> probe_metrics = std::make_shared<Metrics>("probes");
  std::unique_ptr<ReplyWorkers> reply_workers = std::make_unique<ReplyWorkers>();
  // Last, because their handlers use the rest.
  std::unique_ptr<BlockingPool> blocking_pool = std::make_unique<BlockingPool>();
  /// Waiting for another server must not keep grammars from compiling.
  std::unique_ptr<BlockingPool> fetching_pool =
      options.hand_over != nullptr ? std::make_unique<BlockingPool>() : nullptr;
  // Nor must images, and those that a slow host sends must not hold up the others.
  std::unique_ptr<BlockingPool> image_pool =
      engine.info().takes_images ? std::make_unique<BlockingPool>() : nullptr;
  std::unique_ptr<BlockingPool> download_pool =
      engine.info().takes_images ? std::make_unique<BlockingPool>() : nullptr;

  const std::string& name() const { return options.names.front(); }
  bool has_name(std::string_view name) const { return std::ranges::count(options.names, name) > 0; }
};

struct Call {
  const ServedModel& model;
  const HttpRequest& request;
  RequestMeter::Clock::time_point arrival;
  /// Empty for a route that takes no body.
  const JsonField& fields;
  const Wake& wake;
  std::stop_token stop;
  /// The one that `model` named when the request came, or null.
  std::shared_ptr<const LoraAdapter> lora;

  /// What the reply calls the model.
  const std::string& name() const { return lora ? lora->name : model.name(); }
};

Response respond(ResponsePart whole) { return std::make_unique<ReadyResponse>(std::move(whole)); }

Response respond_json(const Json& body) { return respond({.body = to_text(body)}); }

/// It is only a label: two requests may have the same.
std::string request_id_of(const Call& call) {
  std::string id(call.request.header("x-request-id"));
  if (id.empty()) id = call.fields.text("request_id").value_or("");
  check_request_id("request_id", id);
  return id;
}

/// Gives a request without a seed one that differs for each of its prompts.
void seed_from(std::uint64_t seed, std::span<Request> requests) {
  for (std::size_t index = 0; index < requests.size(); ++index) {
    std::optional<std::int64_t>& own = requests[index].sampling.seed;
    if (own.value_or(kUnsetSeed) == kUnsetSeed) own = random_bits(seed, index) >> 1;
  }
}

Assignment assignment_of(const Call& call) {
  constexpr const char* kHeader = "X-data-parallel-rank";
  const std::string_view given = call.request.header("x-data-parallel-rank");
  if (given.empty()) return {};
  const int dp_ranks = call.model.engine.info().dp_ranks;
  const std::optional<int> dp_rank = parse_non_negative<int>(given);
  if (!dp_rank || *dp_rank >= dp_ranks) {
    reject(kHeader, "{} must be from 0 to {}, not '{:.20}'", kHeader, dp_ranks - 1, given);
  }
  return {.dp_rank = dp_rank};
}

/// Puts an error of the Engine's in the route's terms.
using Rename = std::function<RequestError(const RequestError&)>;

Response start(const Call& call, std::vector<Request> requests, const Rename& rename,
               const WriterFactory& make_writer,
               const std::optional<Assignment>& assignment = std::nullopt) {
  if (call.request.default_seed) seed_from(*call.request.default_seed, requests);
  for (Request& request : requests) {
    if (!call.model.options.honours_priority) request.priority = 0;
    request.lora = call.lora;
  }
  const bool is_constrained = requests.front().sampling.constraint.has_value();
  const WriterFactory make_named_writer = [&] {
    std::unique_ptr<OutputWriter> writer = make_writer();
    if (is_constrained) writer->name_constraint(rename({"constraint", ""}).field());
    return writer;
  };
  RequestMeter meter(call.model.options.metrics, call.arrival, requests);
  return start_generation(call.model.engine, *call.model.reply_workers, std::move(requests),
                          make_named_writer, std::move(meter), call.wake, BacklogLimit(), call.stop,
                          assignment ? *assignment : assignment_of(call));
}

void follow_flags(const Call& call, ReplyOptions& reply) {
  const ApiOptions& options = call.model.options;
  reply.return_tokens_as_token_ids =
      call.fields.boolean("return_tokens_as_token_ids").value_or(options.returns_token_ids);
  if (!reply.stream) return;
  reply.include_usage |= options.forces_last_usage || options.forces_all_usage;
  reply.continuous_usage |= options.forces_all_usage;
}

Phase phase_of(const Call& call, bool is_chat) {
  const ApiOptions& options = call.model.options;
  const HandOver* peers = options.hand_over;
  return read_phase(call.fields, {.offers = peers != nullptr && peers->offers(),
                                  .fetches = peers != nullptr && peers->fetches(),
                                  .is_chat = is_chat,
                                  .takes_prompt_ids = options.takes_prompt_ids});
}

/// Fetches the prompt's pages from the server that has computed them, or has the reply offer them.
Assignment hand_over(const Call& call, Phase phase, GenerationRequest& generation) {
  Assignment assignment = assignment_of(call);
  HandOver* const peers = call.model.options.hand_over;
  // A ticket is for one prompt. The decode server computes several itself.
  if (phase == Phase::kWhole || generation.requests.size() > 1) return assignment;
  Request& request = generation.requests.front();
  request.lora = call.lora;
  if (phase == Phase::kDecode) {
    assignment.dp_rank =
        peers->fetch(call.fields[kTransferField], request, assignment.dp_rank, call.stop);
    return assignment;
  }
  assignment.is_handed_over = true;
  generation.reply.offer_pages = [peers, kept = Request{.prompt = request.prompt,
                                                        .cache_salt = request.cache_salt,
                                                        .images = request.images,
                                                        .lora = request.lora}](int dp_rank) {
    return peers->offer(kept, dp_rank);
  };
  return assignment;
}

Response generate(const Call& call, Phase phase, GenerationRequest request) {
  const bool is_chat = request.reply.is_chat;
  request.reply.model = call.name();
  follow_flags(call, request.reply);
  request.reply.request_id = request_id_of(call);
  if (call.model.options.times_replies) request.reply.timed_from = RequestMeter::Clock::now();
  std::size_t echo_bytes = 0;
  for (const ReplyPrompt& prompt : request.reply.prompts) echo_bytes += prompt.echo_text.size();
  // An echo in a chat is of the last message, which may be nearly all of the prompt.
  const bool echoes = call.fields.boolean("echo").value_or(false);
  const auto rename = [&](const RequestError& error) {
    return in_client_terms(error, call.fields, is_chat);
  };
  try {
    check_reply_size(request.requests, echoes || (request.reply.return_token_ids && !is_chat),
                     call.model.engine.info());
    if (!request.reply.stream) check_echo_size(echo_bytes, request.reply.choices_per_prompt);
    const Assignment assignment = hand_over(call, phase, request);
    return start(
        call, std::move(request.requests), rename,
        [&] { return std::make_unique<ReplyWriter>(std::move(request.reply)); }, assignment);
  } catch (const RequestError& error) {
    throw rename(error);
  }
}

void check_tokenized(const ServedModel& model, std::int64_t count) {
  if (const auto most = model.options.most_tokenized; most && count > *most) {
    reject("input_tokens",
           "the text has {} tokens, but the maximum context length of /tokenize is {} "
           "(--max-tokenize-tokens); split it",
           count, *most);
  }
}

/// The phase is read first, since it decides whether ids may replace the prompt.
std::pair<Phase, GenerationRequest> read_generation(const Call& call, bool is_chat) {
  refuse_unsupported_fields(call.fields, is_chat ? BodyKind::kChat : BodyKind::kCompletion);
  const Phase phase = phase_of(call, is_chat);
  const Engine& engine = call.model.engine;
  return {phase, is_chat ? read_chat_request(call.fields, engine, call.model.options.style)
                         : read_completion_request(call.fields, engine)};
}

Response chat(const Call& call) {
  auto [phase, request] = read_generation(call, /*is_chat=*/true);
  return generate(call, phase, std::move(request));
}

Response complete(const Call& call) {
  auto [phase, request] = read_generation(call, /*is_chat=*/false);
  return generate(call, phase, std::move(request));
}

/// The ids that the route without `/render` would give the model, for a router to look up.
Json rendering_of(const Call& call, const Request& request, bool is_chat) {
  try {
    accept_request(request, {}, call.model.engine.info());
  } catch (const RequestError& error) {
    throw in_client_terms(error, call.fields, is_chat);
  }
  check_tokenized(call.model, std::ssize(request.prompt));
  const std::optional<std::string> salt = call.fields.text("cache_salt");
  return {{"model", call.name()},
          {"token_ids", request.prompt},
          {"cache_salt", salt ? Json(*salt) : Json()}};
}

Response render_chat_route(const Call& call) {
  const GenerationRequest generation = read_generation(call, /*is_chat=*/true).second;
  return respond_json(rendering_of(call, generation.requests.front(), /*is_chat=*/true));
}

Response render_completion_route(const Call& call) {
  const GenerationRequest generation = read_generation(call, /*is_chat=*/false).second;
  Json all = Json::array();
  for (const Request& request : generation.requests) {
    all.push_back(rendering_of(call, request, /*is_chat=*/false));
  }
  return respond_json(all);
}

Response create_response(const Call& call) try {
  const Engine& engine = call.model.engine;
  ResponseRequest read = read_response_request(call.fields, engine, call.model.options.style);
  read.reply.model = call.name();
  read.reply.request_id = request_id_of(call);
  check_reply_size({&read.request, 1}, /*repeats_prompts=*/false, engine.info());
  log_skipped_tools(read.skipped_tools);
  return start(
      call, {std::move(read.request)},
      [&](const RequestError& error) { return in_response_terms(error, call.fields); },
      [&] { return std::make_unique<ResponseWriter>(std::move(read.reply), engine); });
} catch (const RequestError& error) {
  throw in_response_terms(error, call.fields);
}

Response pool(const Call& call, PoolingRoute route) {
  const ServedModel& model = call.model;
  PoolingCall read = read_pooling_call(call.fields, route);
  read.reply.model = model.name();
  read.reply.request_id = request_id_of(call);
  if (!model.options.honours_priority) read.request.priority = 0;
  return start_pooling(model.engine, *model.reply_workers, std::move(read), model.options.metrics,
                       call.arrival, call.wake);
}

Response embed(const Call& call) { return pool(call, PoolingRoute::kEmbeddings); }
Response score(const Call& call) { return pool(call, PoolingRoute::kScore); }
Response rerank(const Call& call) { return pool(call, PoolingRoute::kRerank); }

bool generates(const ServedModel& model) { return model.engine.info().task == Task::kGenerate; }

/// SageMaker's one route for everything.
Response invoke(const Call& call) {
  if (!generates(call.model)) return pool(call, pooling_route_of(call.fields));
  return call.fields.find("messages") != nullptr ? chat(call) : complete(call);
}

Response generate_for_sglang(const Call& call) try {
  refuse_unsupported_fields(call.fields, BodyKind::kGenerate);
  SglangRequest request = read_sglang_request(call.fields, call.model.engine);
  check_reply_size(request.requests, /*repeats_prompts=*/false, call.model.engine.info());
  return start(
      call, std::move(request.requests),
      [&](const RequestError& error) { return in_sglang_terms(error, call.fields); },
      [&] { return make_sglang_writer(std::move(request.reply)); });
} catch (const RequestError& error) {
  throw in_sglang_terms(error, call.fields);
}

/// The prefix cache keeps whole pages, and a prompt's last token is always computed.
std::int64_t reusable_tokens(const ServedModel& model, std::int64_t prompt_tokens) {
  if (!model.options.caches_prefixes) return 0;
  const int page_size = model.engine.info().block_size;
  return (prompt_tokens - 1) / page_size * page_size;
}

Response create_message(const Call& call) try {
  PreparedChat chat =
      anthropic::read_request(call.fields, call.model.engine, call.model.options.style);
  const std::int64_t prompt_tokens = std::ssize(chat.request.prompt);
  anthropic::Reply reply = {.model = call.name(),
                            .request_id = request_id_of(call),
                            .format = std::move(chat.format),
                            .stream = call.fields.boolean("stream").value_or(false),
                            .only_fills_cache = call.fields.integer("max_tokens") == 0,
                            .prompt_tokens = prompt_tokens,
                            .reusable_tokens = reusable_tokens(call.model, prompt_tokens)};
  return start(
      call, {std::move(chat.request)},
      [&](const RequestError& error) { return anthropic::in_messages_terms(error, call.fields); },
      [&] { return anthropic::make_writer(std::move(reply)); });
} catch (const RequestError& error) {
  throw anthropic::in_messages_terms(error, call.fields);
}

Response count_message_tokens(const Call& call) {
  const std::int64_t count =
      anthropic::count_tokens(call.fields, call.model.engine, call.model.options.style);
  check_tokenized(call.model, count);
  return respond_json({{"input_tokens", count}});
}

std::vector<TokenId> read_tokens(const JsonField& fields, const Engine& engine,
                                 const ChatStyle& style) {
  if (fields.find("messages") != nullptr) return tokenize_chat(fields, engine, style);
  const std::optional<std::string> text = fields.text("prompt");
  if (!text) reject("prompt", "prompt or messages is required");
  return engine.tokenize(*text, fields.boolean("add_special_tokens").value_or(true),
                         read_cache_salt(fields));
}

Response tokenize(const Call& call) {
  refuse_unsupported_fields(call.fields, BodyKind::kTokens);
  const std::vector<TokenId> tokens =
      read_tokens(call.fields, call.model.engine, call.model.options.style);
  check_tokenized(call.model, std::ssize(tokens));
  Json spellings;
  if (call.fields.boolean("return_token_strs").value_or(false)) {
    spellings = Json::array();
    for (const TokenId token : tokens) spellings.push_back(call.model.engine.token_spelling(token));
  }
  return respond_json({{"count", tokens.size()},
                       {"max_model_len", call.model.engine.info().max_model_len},
                       {"tokens", tokens},
                       {"token_strs", std::move(spellings)}});
}

Response detokenize(const Call& call) {
  if (!call.fields["tokens"].is_present()) reject("tokens", "tokens is required");
  const std::vector<TokenId> tokens = read_token_ids(call.fields["tokens"]);
  std::size_t bytes = 0;
  count_decoded_bytes("tokens", tokens, call.model.engine, bytes);
  const bool skips_special = call.fields.boolean("skip_special_tokens").value_or(false);
  return respond_json({{"prompt", call.model.engine.detokenize(tokens, skips_special)}});
}

Response tokenizer_info(const Call& call) {
  return respond_json(call.model.engine.info().tokenizer_config);
}

Json card_of(const ServedModel& model, std::string_view name) {
  return {{"id", name},
          {"object", "model"},
          {"created", model.created},
          {"owned_by", "sailfin"},
          {"root", model.options.model},
          {"parent", nullptr},
          {"max_model_len", model.engine.info().max_model_len}};
}

Json card_of(const ServedModel& model, const LoraAdapter& lora) {
  Json card = card_of(model, lora.name);
  card["root"] = lora.path;
  card["parent"] = model.name();
  return card;
}

Response unknown_model(const ServedModel& model, std::string_view name) {
  const std::string message =
      fmt::format("the model '{:.200}' does not exist: this server has '{}'", name, model.name());
  return respond(error_response(HttpStatus::kNotFound, message, "model"));
}

Response list_models(const Call& call) {
  Json cards = Json::array();
  for (const std::string& name : call.model.options.names)
    cards.push_back(card_of(call.model, name));
  for (const auto& lora : call.model.engine.loras()) cards.push_back(card_of(call.model, *lora));
  return respond_json({{"object", "list"}, {"data", cards}});
}

constexpr std::string_view kModelPrefix = "/v1/models/";

Response show_model(const Call& call) {
  // A name may be a path, whose slashes all count.
  constexpr std::string_view kLastSegment = "models/";
  const std::string& path = call.request.path;
  std::string name = path.substr(path.find(kLastSegment) + kLastSegment.size());
  if (!call.model.has_name(name) && name.ends_with('/')) name.pop_back();
  if (call.model.has_name(name)) return respond_json(card_of(call.model, name));
  const auto lora = call.model.engine.find_lora(name);
  return lora ? respond_json(card_of(call.model, *lora)) : unknown_model(call.model, name);
}

/// Whoever may call these routes can have the server read its disks and the hub.
template <ResponsePart (*kUpdate)(Engine&, const ApiOptions&, const JsonField&)>
Response update_loras(const Call& call) {
  const ApiOptions& options = call.model.options;
  return respond(options.updates_loras ? kUpdate(call.model.engine, options, call.fields)
                                       : lora_updates_are_off());
}

Response version(const Call& call) {
  return respond_json({{"version", call.model.options.version}});
}

Response metrics(const Call& call) {
  return respond({.content_type = "text/plain; version=0.0.4; charset=utf-8",
                  .body = call.model.options.metrics->page(call.model.engine)});
}

Response health(const Call& call) {
  const std::optional<std::string> failure = call.model.engine.failure();
  return respond(failure ? error_response(HttpStatus::kUnavailable, *failure)
                         : ResponsePart{.content_type = "text/plain"});
}

Response health_generate(const Call& call) {
  if (!generates(call.model)) {
    const PoolingInput token = std::vector<TokenId>{0};
    PoolingCall probe = {
        .request = {.inputs = {token}, .priority = std::numeric_limits<std::int64_t>::min()}};
    if (call.model.engine.info().task == Task::kScore) {
      probe.request.queries = {token};
      probe.reply.route = PoolingRoute::kScore;
    }
    return start_pooling(call.model.engine, *call.model.reply_workers, std::move(probe),
                         call.model.probe_metrics, call.arrival, call.wake);
  }
  std::vector<Request> probe = {{.prompt = {0},
                                 .sampling = {.seed = 0, .max_tokens = 1},
                                 .priority = std::numeric_limits<std::int64_t>::min()}};
  RequestMeter meter(call.model.probe_metrics, call.arrival, probe);
  return start_generation(
      call.model.engine, *call.model.reply_workers, std::move(probe),
      [] { return std::make_unique<ProbeWriter>(); }, std::move(meter), call.wake);
}

Response load(const Call& call) {
  const EngineStats stats = call.model.engine.stats();
  return respond_json({{"server_load", stats.running + stats.waiting}});
}

Response reset_prefix_cache(const Call& call) {
  call.model.engine.reset_prefix_cache();
  return respond_json({{"success", true}});
}

Response event_sources(const Call& call) {
  return respond({.body = call.model.options.event_sources});
}

Response openapi(const Call& /*call*/) {
  return respond({.body = std::string(openapi_document())});
}

Response page(const Call& /*call*/) { return respond(browser_page()); }

Response server_info(const Call& call) {
  const EngineInfo& info = call.model.engine.info();
  const EngineStats stats = call.model.engine.stats();
  Json ranks = Json::array();
  for (std::size_t rank = 0; rank < info.ranks.size(); ++rank) {
    ranks.push_back({{"weight_bytes", info.ranks[rank].weight_bytes},
                     {"local_experts", info.ranks[rank].local_experts},
                     {"requests", stats.requests_by_rank.at(rank)}});
  }
  return respond_json({{"model", call.model.name()},
                       // vllm-router tells caches apart by these.
                       {"model_id", call.model.name()},
                       {"served_model_aliases", call.model.options.names},
                       {"device", info.device},
                       {"dtype", info.dtype},
                       {"vocab_size", info.vocab_size},
                       {"max_model_len", info.max_model_len},
                       {"max_num_seqs", info.max_num_seqs},
                       {"max_num_batched_tokens", info.max_num_batched_tokens},
                       {"kv_block_size", info.block_size},
                       {"dp_size", info.dp_ranks},
                       {"kv_cache_tokens", info.kv_cache_tokens},
                       {"host_cache_tokens", info.host_cache_tokens},
                       {"has_tokenizer", info.has_tokenizer},
                       {"takes_images", info.takes_images},
                       {"decoded_images", stats.decoded_images},
                       {"encoded_image_tokens", stats.encoded_image_tokens},
                       {"speculative_method", info.speculative_method},
                       {"num_speculative_tokens", info.num_speculative_tokens},
                       {"running", stats.running},
                       {"waiting", stats.waiting},
                       {"kv_cache_usage", stats.kv_cache_usage},
                       {"host_cache_pinned", stats.host_cache_pinned},
                       {"host_cache_usage", stats.host_cache_usage},
                       {"host_hit_tokens", stats.host_hit_tokens},
                       {"cancelled_loads", stats.cancelled_loads},
                       {"preemptions", stats.preemptions},
                       {"late_masks", stats.late_masks},
                       {"tokens_per_step", tokens_per_step(stats).value_or(1)},
                       {"ranks", ranks},
                       {"tbo_split_steps", stats.tbo_split_steps},
                       {"shared_prefix_steps", stats.shared_prefix_steps},
                       // SGLang's bench_serving looks into the first of these.
                       {"internal_states", Json::array({Json::object()})}});
}

Response model_info(const Call& call) {
  const std::string& model = call.model.options.model;
  return respond_json({{"model_path", model},
                       {"tokenizer_path", model},
                       {"is_generation", generates(call.model)},
                       {"has_image_understanding", call.model.engine.info().takes_images}});
}

bool may_compile_grammar(const JsonField& fields) {
  const JsonField params = fields["sampling_params"];
  return asks_for_constraint(fields) || (params.is_object() && asks_for_constraint(params));
}

struct Route {
  std::string_view method;
  std::string_view path;
  Response (*handler)(const Call&);
  RoutePolicy policy;
  bool takes_body = method == "POST";
  /// Whether a body may take so long that it must not hold up a worker. It does not throw.
  bool (*may_block)(const JsonField&) = may_compile_grammar;
};

constexpr RoutePolicy kQueued = {.entry = RoutePolicy::Entry::kQueued};
constexpr RoutePolicy kGenerates = {.entry = kQueued.entry, .needs_generator = true};
constexpr RoutePolicy kGeneratesResponse = {
    .entry = kGenerates.entry, .protocol = &kResponsesProtocol, .needs_generator = true};
constexpr RoutePolicy kWorks = {.entry = RoutePolicy::Entry::kUntilShutdown};
constexpr RoutePolicy kInforms = {};
constexpr RoutePolicy kProbe = {.entry = RoutePolicy::Entry::kUntilShutdown, .needs_key = false};
constexpr RoutePolicy kPublic = {.needs_key = false};
constexpr RoutePolicy kGeneratesMessage = {
    .entry = kGenerates.entry, .protocol = &anthropic::kProtocol, .needs_generator = true};
constexpr RoutePolicy kCountsMessage = {
    .entry = kWorks.entry, .protocol = &anthropic::kProtocol, .needs_generator = true};
constexpr RoutePolicy kRenders = {.entry = kWorks.entry, .needs_generator = true};

constexpr auto kRoutes = std::to_array<Route>({
    {"POST", "/v1/chat/completions", chat, kGenerates},
    {"POST", "/v1/completions", complete, kGenerates},
    {"POST", "/v1/responses", create_response, kGeneratesResponse, /*takes_body=*/true,
     response_has_constraint},
    {"POST", "/invocations", invoke, kQueued},
    {"POST", "/generate", generate_for_sglang, kGenerates},
    {"POST", "/v1/messages", create_message, kGeneratesMessage, /*takes_body=*/true,
     anthropic::asks_for_grammar},
    {"POST", "/v1/messages/count_tokens", count_message_tokens, kCountsMessage, /*takes_body=*/true,
     [](const JsonField& /*fields*/) { return false; }},
    {"POST", "/v1/chat/completions/render", render_chat_route, kRenders},
    {"POST", "/v1/completions/render", render_completion_route, kRenders},
    {"POST", "/v1/embeddings", embed, kQueued},
    {"POST", "/score", score, kQueued},
    {"POST", "/v1/score", score, kQueued},
    {"POST", "/rerank", rerank, kQueued},
    {"POST", "/v1/rerank", rerank, kQueued},
    {"POST", "/v2/rerank", rerank, kQueued},
    {"POST", "/tokenize", tokenize, kWorks},
    {"POST", "/detokenize", detokenize, kWorks},
    {"GET", "/tokenizer_info", tokenizer_info, kInforms},
    {"POST", "/reset_prefix_cache", reset_prefix_cache, kWorks, /*takes_body=*/false},
    {"POST", "/flush_cache", reset_prefix_cache, kWorks, /*takes_body=*/false},
    {"GET", "/flush_cache", reset_prefix_cache, kWorks},
    {"GET", "/v1/models", list_models, kInforms},
    {"GET", kModelPrefix, show_model, kInforms},
    {"POST", "/v1/load_lora_adapter", update_loras<load_lora_adapter>, kWorks, /*takes_body=*/true,
     [](const JsonField& /*fields*/) { return true; }},
    {"POST", "/v1/unload_lora_adapter", update_loras<unload_lora_adapter>, kWorks},
    {"GET", "/health", health, kProbe},
    {"GET", "/ping", health, kProbe},
    {"POST", "/ping", health, kProbe, /*takes_body=*/false},
    {"GET", "/health_generate", health_generate, kWorks},
    {"GET", "/load", load, kInforms},
    {"GET", "/kv_event_sources", event_sources, kInforms},
    {"GET", "/", page, kPublic},
    {"GET", "/openapi.json", openapi, kInforms},
    {"GET", "/metrics", metrics, kPublic},
    {"GET", "/version", version, kInforms},
    {"GET", "/server_info", server_info, kInforms},
    {"GET", "/get_server_info", server_info, kInforms},
    {"GET", "/model_info", model_info, kInforms},
    {"GET", "/get_model_info", model_info, kInforms},
});

/// As the table would have it.
std::string route_path_of(std::string_view given) {
  const std::string path = without_spare_slashes(given);
  return path.starts_with(kModelPrefix) ? std::string(kModelPrefix) : path;
}

/// Null if there is none.
const Route* route_of(const HttpRequest& request) {
  const std::string path = route_path_of(request.path);
  const std::string method = request.method == "HEAD" ? "GET" : request.method;
  const auto* route = std::ranges::find_if(
      kRoutes, [&](const Route& known) { return known.path == path && known.method == method; });
  return route == kRoutes.end() ? nullptr : route;
}

Response no_route(const HttpRequest& request) {
  const std::string path = route_path_of(request.path);
  std::vector<std::string_view> methods;
  for (const Route& route : kRoutes) {
    if (route.path == path) methods.push_back(route.method);
  }
  if (methods.empty()) {
    return respond(error_response(HttpStatus::kNotFound,
                                  fmt::format("there is no route {:.200}", request.path)));
  }
  ResponsePart error = error_response(HttpStatus::kMethodNotAllowed,
                                      fmt::format("{} takes {}", path, fmt::join(methods, " or ")));
  error.headers.emplace_back("Allow", fmt::to_string(fmt::join(methods, ", ")));
  return respond(std::move(error));
}

template <typename Handler>
Response with_errors_as_responses(const ServedModel& model, const HttpRequest& request,
                                  const Handler& handler) {
  try {
    return handler();
  } catch (const RequestError& error) {
    return respond(error_response(HttpStatus::kBadRequest, error.what(), error.field()));
  } catch (const grammar::Interrupted& error) {
    return respond(error_response(HttpStatus::kUnavailable, error.what()));
  } catch (const std::exception& error) {
    log_error("{} failed: {}", request.path, error.what());
    const bool is_down = model.engine.failure().has_value();
    return respond(error_response(is_down ? HttpStatus::kUnavailable : HttpStatus::kInternalError,
                                  error.what()));
  }
}

Response handle_in(BlockingPool& pool, const Route& route, const Call& call, const Json& body) {
  const auto handle = [&route, &model = call.model, request = call.request, arrival = call.arrival,
                       lora = call.lora, body](const Wake& wake, const std::stop_token& stop) {
    return with_errors_as_responses(model, request, [&] {
      return route.handler({model, request, arrival, JsonField(body), wake, stop, lora});
    });
  };
  return pool.run(handle, call.wake);
}

Response dispatch(const ServedModel& model, const HttpRequest& request, const Wake& wake) {
  const auto arrival = RequestMeter::Clock::now();
  const Route* route = route_of(request);
  if (route == nullptr) return no_route(request);
  if (route->policy.needs_generator) check_generates(model.engine.info());

  const Json body = route->takes_body ? parse_body(request.body) : Json::object();
  const JsonField fields(body);
  const std::string name = fields.text("model").value_or("");
  const bool names_lora = !name.empty() && !model.has_name(name);
  const auto lora = names_lora ? model.engine.find_lora(name) : nullptr;
  if (names_lora && !lora) return unknown_model(model, name);
  const Call call = {.model = model,
                     .request = request,
                     .arrival = arrival,
                     .fields = fields,
                     .wake = wake,
                     .lora = lora};
  if (model.fetching_pool && has_ticket(fields))
    return handle_in(*model.fetching_pool, *route, call, body);
  const ImageParts images = model.image_pool ? find_image_parts(body) : ImageParts::kNone;
  if (images != ImageParts::kNone) {
    return handle_in(images == ImageParts::kInline ? *model.image_pool : *model.download_pool,
                     *route, call, body);
  }
  return route->may_block(fields) ? handle_in(*model.blocking_pool, *route, call, body)
                                  : route->handler(call);
}

}  // namespace

RoutePolicy policy_of(const HttpRequest& request) {
  const Route* route = route_of(request);
  return route != nullptr ? route->policy : RoutePolicy();
}

std::optional<std::string> route_named_by(std::string_view path) {
  std::string known = route_path_of(path);
  if (std::ranges::count(kRoutes, known, &Route::path) == 0) return std::nullopt;
  return known == kModelPrefix ? known + "{name}" : known;
}

HttpHandler make_api(Engine& engine, ApiOptions options) {
  const auto served = std::make_shared<const ServedModel>(
      ServedModel{.engine = engine, .options = std::move(options), .created = std::time(nullptr)});
  return [served](const HttpRequest& request, const Wake& wake) {
    return with_errors_as_responses(*served, request,
                                    [&] { return dispatch(*served, request, wake); });
  };
}

}  // namespace sailfin
