#include "text/template/chat_template.h"

#include <algorithm>
#include <optional>
#include <system_error>

#include "core/error.h"
#include "core/files.h"
#include "core/log.h"
#include "text/template/chat_renderer.h"
#include "text/template/json_value.h"
#include "text/template/parsed_conversation.h"
#include "text/template/parser.h"
#include "text/template/template_files.h"

namespace sailfin {
namespace {

using jinja::Dict;

std::string place_of(const TemplateSource& source) {
  return source.file.empty() ? "--chat-template or the request" : source.file.string();
}

/// An editor adds them unseen. They stay, because transformers keeps them.
void warn_of_blank_end(const TemplateSource& source) {
  const std::string_view text = source.text;
  const std::string_view filled = text.substr(0, text.find_last_not_of(" \t\n") + 1);
  if (filled.ends_with("-%}") || filled.ends_with("-}}") || filled.ends_with("-#}")) return;
  // Jinja drops one line break at the very end, and one after a tag or a comment.
  const int dropped = filled.ends_with("%}") || filled.ends_with("#}") ? 2 : 1;
  if (std::ranges::count(text.substr(filled.size()), '\n') <= dropped) return;
  log_warning(
      "The chat template in {} has blank lines after line {}, which end every prompt; delete them "
      "unless they are meant",
      place_of(source), 1 + std::ranges::count(filled, '\n'));
}

std::optional<ChatRenderer> renderer_of(const std::optional<TemplateSource>& source,
                                        const Dict& defaults) try {
  if (!source) return std::nullopt;
  warn_of_blank_end(*source);
  return ChatRenderer(source->text, defaults);
} catch (const Error& error) {
  fail("cannot read the chat template in {}: {}", place_of(*source), error.what());
}

std::string read_template_flag(const std::string& value) try {
  std::error_code too_long;
  const bool is_file = std::filesystem::exists(value, too_long);
  if (!is_file && value.find('{') == std::string::npos) {
    fail("'{}' is neither a file nor a Jinja template", value);
  }
  std::string text = is_file ? read_text_file(value) : value;
  jinja::parse(text);
  return text;
} catch (const Error& error) {
  fail("cannot read --chat-template: {}", error.what());
}

TemplateFiles read_files(const std::filesystem::path& folder, const TemplateOverrides& overrides) {
  TemplateFiles files = read_template_files(folder);
  if (!overrides.text) return files;
  return {.general = TemplateSource{.text = *overrides.text},
          .special_tokens = std::move(files.special_tokens)};
}

}  // namespace

TemplateOverrides read_template_overrides(const EngineOptions& options) {
  TemplateOverrides overrides = {.variables = options.default_chat_template_kwargs};
  if (!options.chat_template.empty()) overrides.text = read_template_flag(options.chat_template);
  try {
    read_variables(parse_variables(overrides.variables));
  } catch (const RequestError& error) {
    fail("cannot read --default-chat-template-kwargs: {}", error.what());
  }
  return overrides;
}

std::map<std::string, std::string> read_tokenizer_config(const std::filesystem::path& folder,
                                                         const TemplateOverrides& overrides) {
  const TemplateFiles files = read_files(folder, overrides);
  std::map<std::string, std::string> config;
  for (const auto& [name, token] : files.special_tokens) {
    if (token.is(jinja::Kind::kString)) config[name.as_string()] = token.as_string();
  }
  if (!files.tokenizer_class.empty()) config["tokenizer_class"] = files.tokenizer_class;
  if (files.general) config["chat_template"] = files.general->text;
  return config;
}

struct ChatTemplate::Parts {
  std::optional<ChatRenderer> general;
  std::optional<ChatRenderer> for_tools;
  /// The special tokens, and the variables that every request starts from.
  Dict defaults;

  const ChatRenderer& renderer_for(const Chat& chat) const {
    if (for_tools && !chat.tools.is_null()) return *for_tools;
    if (!general) reject("tools", "this model's only chat template is for requests with tools");
    return *general;
  }
};

ChatTemplate::ChatTemplate(std::unique_ptr<const Parts> parts) : parts_(std::move(parts)) {}

ChatTemplate::~ChatTemplate() = default;

std::unique_ptr<ChatTemplate> ChatTemplate::load(const std::filesystem::path& folder,
                                                 const TemplateOverrides& overrides) {
  TemplateFiles files = read_files(folder, overrides);
  if (!files.general && !files.for_tools) return nullptr;
  Dict defaults = std::move(files.special_tokens);
  defaults.update(jinja::to_value(read_variables(parse_variables(overrides.variables))).as_dict());
  auto parts = std::make_unique<const Parts>(Parts{renderer_of(files.general, defaults),
                                                   renderer_of(files.for_tools, defaults),
                                                   std::move(defaults)});
  return std::unique_ptr<ChatTemplate>(new ChatTemplate(std::move(parts)));
}

std::string ChatTemplate::render(const Conversation& conversation) const {
  return render(parse_conversation(conversation));
}

std::string ChatTemplate::render(ParsedConversation conversation) const {
  const bool continues = conversation.continue_final_message;
  check_ending(conversation);
  Chat chat = {.messages = std::move(conversation.messages),
               .image_placeholder = std::move(conversation.image_placeholder)};
  Json given = read_variables(std::move(conversation.variables));
  chat.tools = std::move(given["tools"]);
  chat.documents = std::move(given["documents"]);

  Dict variables;
  variables.update(parts_->defaults);
  variables.update(jinja::to_value(given).as_dict());
  variables.set("add_generation_prompt", jinja::Value(conversation.add_generation_prompt));
  const ChatRenderer& renderer = parts_->renderer_for(chat);
  return renderer.render(std::move(chat), variables, continues);
}

}  // namespace sailfin
