#include "server/openai/generation_request.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <utility>

#include "chat/chat.h"
#include "core/error.h"
#include "engine/config/alternatives.h"
#include "server/openai/chat_reader.h"
#include "server/reply/reply_size.h"
#include "server/request/constraints.h"
#include "server/request/prompts.h"
#include "server/request/scheduling_params.h"
#include "server/request/transfer_params.h"

namespace sailfin {
namespace {

constexpr std::int64_t kDefaultCompletionTokens = 16;
/// The Engine bounds `n` for each prompt; this bounds the product.
constexpr std::int64_t kMaxChoices = 65536;
/// Each prompt gets a copy of the stops and biases, so a small body could fill the memory.
constexpr std::int64_t kMaxCopiedEntries = 1 << 22;

std::vector<TokenId> read_allowed_tokens(const JsonField& fields) {
  constexpr const char* kField = "allowed_token_ids";
  std::vector<TokenId> tokens = read_token_ids(fields[kField]);
  if (tokens.empty() && fields.find(kField) != nullptr) {
    reject(kField, "{} must not be empty; leave it out to allow all", kField);
  }
  return tokens;
}

void read_beam_search(const JsonField& fields, SamplingParams& params) {
  params.use_beam_search = fields.boolean("use_beam_search").value_or(false);
  params.length_penalty = fields.number("length_penalty").value_or(params.length_penalty);
}

}  // namespace

SamplingParams read_sampling(const JsonField& fields) {
  SamplingParams params;
  params.temperature = fields.number("temperature");
  params.top_p = fields.number("top_p");
  params.top_k = fields.integer("top_k");
  params.min_p = fields.number("min_p");
  params.repetition_penalty = fields.number("repetition_penalty");
  params.presence_penalty = fields.number("presence_penalty");
  params.frequency_penalty = fields.number("frequency_penalty");
  params.logit_bias = read_numbers_by_token(fields["logit_bias"]);
  params.seed = fields.integer("seed");
  params.n = fields.integer("n").value_or(1);
  params.min_tokens = fields.integer("min_tokens").value_or(0);
  params.ignore_eos = fields.boolean("ignore_eos").value_or(false);
  params.stop = read_stop_strings(fields, "stop");
  params.stop_token_ids = read_token_ids(fields["stop_token_ids"]);
  params.include_stop_str_in_output = fields.boolean("include_stop_str_in_output").value_or(false);
  params.include_stop_str_in_output |= fields.boolean("no_stop_trim").value_or(false);
  params.skip_special_tokens = fields.boolean("skip_special_tokens");
  params.constraint = read_constraint(fields);
  params.allowed_token_ids = read_allowed_tokens(fields);
  params.bad_words = fields.texts("bad_words");
  params.logprob_token_ids = read_token_ids(fields["logprob_token_ids"]);
  return params;
}

namespace {

/// The name of the field that limits the length.
std::string length_field(const JsonField& fields) {
  return fields.find("max_completion_tokens") != nullptr ? "max_completion_tokens" : "max_tokens";
}

std::optional<std::int64_t> read_max_tokens(const JsonField& fields, std::int64_t least) {
  const std::string name = length_field(fields);
  const std::optional<std::int64_t> count = fields.integer(name);
  if (count && *count < least) reject(name, "{} must be at least {}, not {}", name, least, *count);
  return count;
}

ReplyOptions read_reply_options(const JsonField& fields, const SamplingParams& params) {
  if (!params.logprob_token_ids.empty() && (!params.logprobs || params.max_tokens == 0)) {
    reject("logprob_token_ids", "logprob_token_ids needs logprobs, and a token to be generated");
  }
  ReplyOptions reply{
      .choices_per_prompt = params.n,
      .stream = fields.boolean("stream").value_or(false),
      .logprobs = params.logprobs.has_value(),
      .echo_logprobs = params.prompt_logprobs.has_value(),
      .return_token_ids = fields.boolean("return_token_ids").value_or(false),
      .return_tokens_as_token_ids = fields.boolean("return_tokens_as_token_ids").value_or(false)};
  if (fields.object("stream_options") != nullptr) {
    if (!reply.stream) reject("stream_options", "stream_options needs stream to be true");
    const JsonField options = fields["stream_options"];
    reply.include_usage = options.boolean("include_usage").value_or(false);
    reply.continuous_usage =
        options.boolean("continuous_usage_stats").value_or(false) && reply.include_usage;
  }
  return reply;
}

std::optional<std::int64_t> read_chat_logprobs(const JsonField& fields) {
  const std::int64_t alternatives = fields.integer("top_logprobs").value_or(0);
  if (fields.boolean("logprobs").value_or(false)) return alternatives;
  if (alternatives != 0) reject("top_logprobs", "top_logprobs needs logprobs to be true");
  return std::nullopt;
}

/// An echo may want the prompt's scores too, so the engine lists enough for both.
void read_prompt_logprobs(const JsonField& fields, const Engine& engine, SamplingParams& params,
                          ReplyOptions& reply) {
  constexpr const char* kField = "prompt_logprobs";
  const int vocab_size = engine.info().vocab_size;
  reply.echo_alternatives = count_alternatives(params.prompt_logprobs.value_or(0), vocab_size);
  const std::optional<std::int64_t> asked = fields.integer(kField);
  if (!asked) return;
  if (*asked < kAllAlternatives) fields[kField].refuse("must be at least 0, or -1 for all tokens");
  reply.prompt_alternatives = count_alternatives(*asked, vocab_size);
  if (*reply.prompt_alternatives >= reply.echo_alternatives) params.prompt_logprobs = asked;
}

/// Before any prompt is tokenized or copied.
void check_prompt_count(std::int64_t count, const SamplingParams& params) {
  if (count == 1) return;
  if (std::max<std::int64_t>(params.n, 1) > kMaxChoices / count) {
    reject("prompt", "{} prompts with n = {} are more than the {} choices that a request may have",
           count, params.n, kMaxChoices);
  }
  std::int64_t entries = std::ssize(params.logit_bias) + std::ssize(params.stop_token_ids);
  for (const std::string& stop : params.stop) entries += std::ssize(stop) + 1;
  for (const std::string& word : params.bad_words) entries += std::ssize(word) + 1;
  entries += std::ssize(params.allowed_token_ids) + std::ssize(params.logprob_token_ids);
  if (params.constraint) entries += std::ssize(params.constraint->text);
  if (entries > kMaxCopiedEntries / count) {
    reject("prompt",
           "{} prompts are too many for such long stops, biases and constraints; "
           "send at most {} at a time",
           count, std::max<std::int64_t>(kMaxCopiedEntries / entries, 1));
  }
}

std::string text_of(const Prompt& prompt, const Engine& engine) {
  if (prompt.text) return *prompt.text;
  if (!engine.info().has_tokenizer) return {};
  try {
    return engine.detokenize(
        std::span(prompt.tokens).subspan(prompt.shown.first, prompt.shown.count),
        /*skip_special_tokens=*/false);
  } catch (const RequestError& error) {
    throw RequestError("prompt", error.what());
  }
}

ReplyPrompt echo_of(const Prompt& prompt, const Engine& engine) {
  return {.tokens = prompt.tokens,
          .echo_text = text_of(prompt, engine),
          .first_token_bytes = prompt.tokens.empty() ? "" : engine.token_bytes(prompt.tokens[0]),
          .shown = prompt.shown};
}

Request completion_of(const Prompt& prompt, const SamplingParams& params, const Engine& engine) {
  Request request{.prompt = prompt.tokens, .sampling = params};
  // Near the end of the context the default is what is left.
  const std::int64_t room = engine.info().max_model_len - std::ssize(prompt.tokens);
  if (!params.max_tokens && room > kDefaultCompletionTokens) {
    request.sampling.max_tokens = kDefaultCompletionTokens;
  }
  return request;
}

/// A router that has tokenized a chat sends the ids along, in place of what its messages make.
std::optional<std::vector<TokenId>> read_forwarded_prompt(const JsonField& fields) {
  if (fields.object(kTransferField) == nullptr) return std::nullopt;
  const JsonField tokens = fields[kTransferField]["prompt_token_ids"];
  if (!tokens.is_present()) return std::nullopt;
  return read_token_ids(tokens);
}

}  // namespace

GenerationRequest read_completion_request(const JsonField& fields, const Engine& engine) {
  if (const Json* tools = fields.find("tools"); tools != nullptr && *tools != Json::array()) {
    reject("tools", "tools need a chat: use /v1/chat/completions");
  }
  if (forces_call(fields))
    reject("tool_choice", "tool_choice needs a chat: use /v1/chat/completions");
  const bool echo = fields.boolean("echo").value_or(false);
  SamplingParams params = read_sampling(fields);
  read_beam_search(fields, params);
  params.max_tokens = read_max_tokens(fields, echo ? 0 : 1);
  params.logprobs = fields.integer("logprobs");
  if (echo) params.prompt_logprobs = params.logprobs;

  GenerationRequest generation{.reply = read_reply_options(fields, params)};
  read_prompt_logprobs(fields, engine, params, generation.reply);
  check_prompt_count(count_prompts(fields), params);
  const Tokenizing tokenizing = read_tokenizing(fields, {}, params.max_tokens, engine);
  std::size_t echo_bytes = 0;
  for (Prompt& prompt : read_prompts(fields, tokenizing, engine)) {
    if (echo && !prompt.text) count_decoded_bytes("prompt", prompt.tokens, engine, echo_bytes);
    generation.requests.push_back(completion_of(prompt, params, engine));
    generation.reply.prompts.push_back(echo ? echo_of(prompt, engine)
                                            : ReplyPrompt{.tokens = std::move(prompt.tokens)});
  }
  read_scheduling_params(fields, Urgency::kLowerFirst, generation.requests);
  return generation;
}

GenerationRequest read_chat_request(const JsonField& fields, const Engine& engine,
                                    const ChatStyle& style) {
  const bool echo = fields.boolean("echo").value_or(false);
  SamplingParams params = read_sampling(fields);
  read_beam_search(fields, params);
  params.max_tokens = read_max_tokens(fields, 1);
  params.logprobs = read_chat_logprobs(fields);

  GenerationRequest generation{.reply = read_reply_options(fields, params)};
  read_prompt_logprobs(fields, engine, params, generation.reply);
  ChatRequest chat = read_chat(fields, engine.info().takes_images);
  chat.tokenizing = read_tokenizing(fields, chat.tokenizing, params.max_tokens, engine);
  chat.sampling = std::move(params);
  PreparedChat prepared = prepare_chat(chat, engine, style);
  const auto forwarded = read_forwarded_prompt(fields);
  if (forwarded) prepared.request.prompt = truncate_prompt(*forwarded, chat.tokenizing).tokens;

  ReplyOptions& reply = generation.reply;
  const Message& last = chat.messages.back();
  reply.is_chat = true;
  if (fields.boolean("return_prompt_text").value_or(false)) {
    reply.prompt_text =
        forwarded ? text_of({.tokens = *forwarded}, engine) : render_chat(chat, engine, style);
  }
  reply.format = std::move(prepared.format);
  reply.includes_reasoning = fields.boolean("include_reasoning").value_or(true);
  if (chat.ending != ChatRequest::Ending::kInNewTurn) reply.role = last.role;
  reply.prompts.push_back(
      {.tokens = prepared.request.prompt,
       .echo_text = echo && last.role == reply.role ? with_images_as(last.content, "") : ""});
  generation.requests.push_back(std::move(prepared.request));
  read_scheduling_params(fields, Urgency::kLowerFirst, generation.requests);
  return generation;
}

std::vector<TokenId> tokenize_chat(const JsonField& fields, const Engine& engine,
                                   const ChatStyle& style) {
  ChatRequest chat = read_conversation(fields, engine.info().takes_images);
  chat.tokenizing = {.add_special_tokens = fields.boolean("add_special_tokens").value_or(false),
                     .cache_salt = read_cache_salt(fields)};
  return tokenize_whole_chat(chat, engine, style);
}

RequestError renamed(const RequestError& error, const std::string& name) {
  std::string message = error.what();
  if (message.starts_with(error.field())) message.replace(0, error.field().size(), name);
  return {name, message};
}

RequestError in_client_terms(const RequestError& error, const JsonField& fields, bool is_chat) {
  const std::string& field = error.field();
  if (is_chat && field == "prompt") return {"messages", error.what()};

  std::string name = field;
  if (field == "constraint") name = constraint_field(fields);
  if (field == "max_tokens") name = length_field(fields);
  if (is_chat && field == "logprobs") name = "top_logprobs";
  return renamed(error, name);
}

}  // namespace sailfin
