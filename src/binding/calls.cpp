// The library's one C function, which python/sailfin/_native.py calls. It is private: the two ship
// together, and change together.

#include <nlohmann/json.hpp>

#include <future>
#include <string>
#include <string_view>
#include <thread>

#include "binding/batch.h"
#include "binding/handles.h"
#include "binding/keywords.h"
#include "binding/model.h"
#include "binding/pooling.h"
#include "binding/slow_work.h"
#include "checkpoint/hub/model_folder.h"
#include "cli/standard_streams.h"
#include "core/json_text.h"
#include "core/log.h"
#include "engine/config/model_fetching.h"
#include "server/openai/generation_request.h"
#include "server/request/scheduling_params.h"

namespace sailfin::binding {
namespace {

template <typename Object>
constexpr std::string_view kKey = std::is_same_v<Object, Model> ? "model" : "batch";

template <typename Object>
std::int64_t handle_in(const JsonField& arguments) {
  return arguments.integer(kKey<Object>).value();
}

template <typename Object>
std::shared_ptr<Object> named_by(const JsonField& arguments) {
  return Handles<Object>::all().at(handle_in<Object>(arguments));
}

/// For each position, the chosen token and then the likeliest, as [id, logprob, text].
Json json_of(const std::vector<TokenLogprobs>& positions) {
  Json::array_t list;
  for (const TokenLogprobs& position : positions) {
    Json& entries = list.emplace_back();
    const auto add = [&](const Logprob& entry) {
      entries.push_back(Json::array({entry.token, entry.logprob, entry.bytes}));
    };
    add(position.chosen);
    for (const Logprob& entry : position.top) add(entry);
  }
  return list;
}

Json json_of(const Output& output) {
  if (output.error_field) throw RequestError(*output.error_field, output.error);
  if (output.finish_reason == FinishReason::kError) throw Error(output.error);
  Json json = {{"request", output.request},
               {"choice", output.choice},
               {"tokens", output.tokens},
               {"text", output.text},
               {"logprobs", json_of(output.logprobs)},
               {"prompt_logprobs", json_of(output.prompt_logprobs)},
               {"cached_tokens", output.cached_tokens}};
  if (output.finish_reason == FinishReason::kStop) json["finish_reason"] = "stop";
  if (output.finish_reason == FinishReason::kLength) json["finish_reason"] = "length";
  if (output.stop_string) json["stop_reason"] = *output.stop_string;
  if (output.stop_token) json["stop_reason"] = *output.stop_token;
  return json;
}

Json list_keywords(const JsonField& /*arguments*/) { return describe_keywords(); }

Json configure(const JsonField& arguments) try {
  reserve_standard_descriptors();
  const auto [options, honours_priority] =
      read_keywords(arguments["keywords"].json(), /*downloads=*/false);
  Handles<Model>::all().add(handle_in<Model>(arguments),
                            std::make_shared<Model>(options, honours_priority));
  return options.model;
} catch (const Error& error) {
  throw RequestError("", error.what());
}

/// Needs a process of its own.
Json download(const JsonField& arguments) {
  const auto read_quietly = [&] {
    log_only_errors_on_this_thread();  // `configure` has given the notes on the same keywords.
    return read_keywords(arguments["keywords"].json(), /*downloads=*/true).options;
  };
  std::vector<PlacedDevice> devices;
  return fetch_model(std::async(std::launch::async, read_quietly).get(), devices).string();
}

/// Needs a thread of its own.
Json load(const JsonField& arguments) {
  const SlowWork work;
  const auto model = named_by<Model>(arguments);
  model->load(arguments["folder"].text());
  log_only_errors_on_this_thread();  // The engine has given the warnings about the same files.
  return {{"sampling_defaults", model->sampling_defaults()},
          {"tokenizer_config", model->engine().info().tokenizer_config}};
}

/// Needs a process of its own.
Json download_lora(const JsonField& arguments) try {
  const auto read_quietly = [&] {
    log_only_errors_on_this_thread();
    read_keywords(arguments["keywords"].json(), /*downloads=*/true);
  };
  std::async(std::launch::async, read_quietly).get();
  return find_model_folder({.model = arguments["path"].text(), .is_adapter = true}).string();
} catch (const Error& error) {
  throw RequestError("lora_path", error.what());
}

/// Needs a thread of its own. Gives the number by which requests name the adapter.
Json load_lora(const JsonField& arguments) {
  const SlowWork work;
  return named_by<Model>(arguments)->load_lora(arguments["name"].text(), arguments["path"].text());
}

Json close(const JsonField& arguments) {
  const SlowWork work;
  auto model = Handles<Model>::all().remove(handle_in<Model>(arguments));
  // A rank that hangs cannot be joined.
  if (model && model->has_failed()) {
    std::thread([work = std::make_unique<SlowWork>(), model = std::move(model)]() mutable {
      model.reset();
    }).detach();
  }
  return {};
}

Json tokenize(const JsonField& arguments) {
  return named_by<Model>(arguments)->engine().tokenize(
      arguments["text"].text(), arguments.boolean("add_special_tokens").value_or(true),
      read_cache_salt(arguments));
}

Json detokenize(const JsonField& arguments) {
  return named_by<Model>(arguments)->engine().detokenize(
      read_token_ids(arguments["token_ids"]),
      arguments.boolean("skip_special_tokens").value_or(false));
}

Json render(const JsonField& arguments) { return named_by<Model>(arguments)->render(arguments); }

Json reset_prefix_cache(const JsonField& arguments) {
  named_by<Model>(arguments)->engine().reset_prefix_cache();
  return {};
}

Json open_batch(const JsonField& arguments) {
  Handles<Batch>::all().add(handle_in<Batch>(arguments),
                            std::make_shared<Batch>(arguments.boolean("streams").value()));
  return {};
}

Json add_request(const JsonField& arguments) {
  const auto model = named_by<Model>(arguments);
  Request request = model->read_request(JsonField(arguments["body"].json()));
  if (const auto id = arguments.integer("lora")) request.lora = model->lora(*id);
  Json prompt = request.prompt;
  named_by<Batch>(arguments)->add(std::move(request));
  return prompt;
}

Json start_batch(const JsonField& arguments) try {
  const SlowWork work;
  named_by<Batch>(arguments)->start(named_by<Model>(arguments)->engine());
  return {};
} catch (const RequestError& error) {
  throw error.field() == "constraint" ? renamed(error, "structured_outputs") : error;
}

Json poll_batch(const JsonField& arguments) {
  named_by<Model>(arguments);  // If it has been closed, the error should say so.
  const Batch::News news = named_by<Batch>(arguments)->poll();
  Json::array_t outputs;
  for (const Output& output : news.outputs) outputs.push_back(json_of(output));
  return {{"outputs", std::move(outputs)}, {"tokens", news.tokens}};
}

Json close_batch(const JsonField& arguments) {
  Handles<PoolingBatch>::all().remove(handle_in<PoolingBatch>(arguments));
  if (const auto batch = Handles<Batch>::all().remove(handle_in<Batch>(arguments))) {
    batch->interrupt();
  }
  return {};
}

Json start_pooling(const JsonField& arguments) {
  const SlowWork work;
  Handles<PoolingBatch>::all().add(
      handle_in<PoolingBatch>(arguments),
      std::make_shared<PoolingBatch>(named_by<Model>(arguments)->engine(),
                                     JsonField(arguments["body"].json())));
  return {};
}

Json poll_pooling(const JsonField& arguments) {
  // Asking is what ends the requests of a step that hangs.
  named_by<Model>(arguments)->engine().failure();
  return named_by<PoolingBatch>(arguments)->poll();
}

Json begin_exit(const JsonField& /*arguments*/) {
  guard_slow_work_at_exit();
  return {};
}

struct Operation {
  std::string_view name;
  Json (*run)(const JsonField& arguments);
};

constexpr Operation kOperations[] = {
    {"list_keywords", list_keywords},
    {"configure", configure},
    {"download", download},
    {"load", load},
    {"download_lora", download_lora},
    {"load_lora", load_lora},
    {"close", close},
    {"tokenize", tokenize},
    {"detokenize", detokenize},
    {"render", render},
    {"reset_prefix_cache", reset_prefix_cache},
    {"open_batch", open_batch},
    {"add_request", add_request},
    {"start_batch", start_batch},
    {"poll_batch", poll_batch},
    {"close_batch", close_batch},
    {"start_pooling", start_pooling},
    {"poll_pooling", poll_pooling},
    {"begin_exit", begin_exit},
};

Json reply_to(std::string_view name, std::string_view arguments) try {
  for (const Operation& operation : kOperations) {
    if (operation.name == name)
      return {{"result", operation.run(JsonField(parse_body(arguments)))}};
  }
  fail("libsailfin.so lacks '{}'; build or install it again, with the Python package", name);
} catch (const RequestError& error) {
  return {{"refusal", error.what()}};
} catch (const std::exception& error) {
  return {{"failure", error.what()}};
}

}  // namespace
}  // namespace sailfin::binding

/// Takes a JSON object, and gives one with a `result`, a `refusal` of the arguments or a `failure`.
/// The text is valid until the thread's next call.
extern "C" __attribute__((visibility("default"))) const char* sailfin_call(const char* operation,
                                                                           const char* arguments) {
  thread_local std::string reply;
  reply = sailfin::to_text(sailfin::binding::reply_to(operation, arguments));
  return reply.c_str();
}
