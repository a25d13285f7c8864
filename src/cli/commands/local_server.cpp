#include "cli/commands/local_server.h"

#include <algorithm>
#include <iterator>

#include "cli/failure_watch.h"
#include "core/version.h"
#include "engine/config/lora_options.h"
#include "options/engine_flags.h"
#include "server/lora_routes.h"

namespace sailfin {
namespace {

ChatStyle chat_style_of(const LocalServerOptions& options, const Engine* engine) {
  const CallFormat* calls = choose_call_format(options.tool_call_parser, engine);
  const ReasoningFormat* reasoning = choose_reasoning_format(options.reasoning_parser, engine);
  check_formats(reasoning, calls);
  return {.reasoning = reasoning,
          .calls = options.reads_tool_calls ? calls : nullptr,
          .hoists_system = engine != nullptr && template_hoists_system(*engine),
          .trusts_templates = options.trusts_templates,
          .efforts = read_effort_map(options.effort_map)};
}

const EngineOptions& checked(const LocalServerOptions& options) {
  options.check();
  return options.engine;
}

}  // namespace

std::vector<std::string> LocalServerOptions::names() const {
  return served_model_names.empty() ? std::vector{engine.model} : served_model_names;
}

void LocalServerOptions::check() const {
  chat_style_of(*this, nullptr);
  for (const LoraModuleOption& module : read_lora_modules(engine))
    check_lora_name(module.name, names());
  check_peer_settings();
}

ApiOptions LocalServerOptions::api_for(const Engine& loaded) const {
  return {.model = engine.model,
          .names = names(),
          .version = kVersion,
          .style = chat_style_of(*this, &loaded),
          .metrics = std::make_shared<Metrics>(names().front(), loaded.info().dp_ranks,
                                               loaded.info().max_model_len),
          .honours_priority = honours_priority,
          .returns_token_ids = returns_token_ids,
          .forces_last_usage = forces_last_usage,
          .forces_all_usage = forces_all_usage,
          .caches_prefixes = engine.enable_prefix_caching};
}

std::vector<Flag> chat_flags(LocalServerOptions& options) {
  return {
      {.name = "chat-template",
       .target = &options.engine.chat_template,
       .help = "A Jinja file, or its text, in place of the model's chat template."},
      {.name = "default-chat-template-kwargs",
       .target = &options.engine.default_chat_template_kwargs,
       .help = "A JSON object of template variables, which a request's own override."},
      {.name = "reasoning-parser",
       .target = &options.reasoning_parser,
       .help = reasoning_format_choices(),
       .convert =
           [&options](const std::string& name) {
             // SGLang's name for models whose template opens the tag, which is noticed here anyway.
             if (name == "qwen3-thinking") options.reasoning_parser = "qwen3";
           }},
  };
}

std::vector<Flag> request_flags(LocalServerOptions& options) {
  std::vector<Flag> flags = {
      {"served-model-name", &options.served_model_names,
       "The names that requests may use, in place of the model's own."},
      {"tool-call-parser", &options.tool_call_parser, call_format_choices()},
      {"enable-auto-tool-choice", &options.reads_tool_calls, "Let the model call tools."},
      {"trust-request-chat-template", &options.trusts_templates,
       "Let a request bring its own `chat_template`."},
      {"reasoning-effort-map", &options.effort_map,
       R"(A JSON object, such as `{"xhigh": "high"}`, of reasoning efforts that the template gets in place of others.)"},
      {"return-tokens-as-token-ids", &options.returns_token_ids,
       "Spell tokens in logprobs as `token_id:N`, unless a request says otherwise."},
  };
  std::ranges::move(scheduling_flags(options.honours_priority), std::back_inserter(flags));
  return flags;
}

LocalServer::LocalServer(const LocalServerOptions& options)
    : engine(checked(options)), api(make_api(engine, options.api_for(engine)), [this] {
        if (const auto failure = engine.failure()) exit_for_failure(*failure);
      }) {}

}  // namespace sailfin
