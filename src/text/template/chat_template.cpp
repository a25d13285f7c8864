#include "text/template/chat_template.h"

#include <algorithm>
#include <optional>
#include <system_error>

#include "core/error.h"
#include "core/files.h"
#include "core/log.h"
#include "text/template/builtins.h"
#include "text/template/interpreter.h"
#include "text/template/messages.h"
#include "text/template/parser.h"
#include "text/template/template_files.h"
#include "text/template/unicode.h"

namespace sailfin {
namespace {

using jinja::Block;
using jinja::Dict;
using jinja::Value;

// To continue a message, transformers appends this to it and cuts the prompt where it lands. What
// becomes of the space shows whether the template trims messages.
constexpr std::string_view kContinuationMark = "CONTINUE_FINAL_MESSAGE_TAG ";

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
      source.file.empty() ? "--chat-template" : source.file.string(),
      1 + std::ranges::count(filled, '\n'));
}

std::optional<Block> parse_source(const std::optional<TemplateSource>& source) try {
  if (!source) return std::nullopt;
  warn_of_blank_end(*source);
  return jinja::parse(source->text);
} catch (const Error& error) {
  fail("cannot read the chat template in {}: {}", source->file.string(), error.what());
}

/// An error may quote any amount of the request.
std::string_view shortened(std::string_view reason) {
  constexpr std::size_t kMaxCharacters = 1000;
  return reason.substr(0, jinja::byte_offset(reason, kMaxCharacters));
}

std::string run(const Block& program, const Dict& variables) try {
  return jinja::render(program, variables);
} catch (const jinja::Refusal& refusal) {
  reject("messages", "the chat template refuses these messages: {}", shortened(refusal.what()));
} catch (const Error& error) {
  reject("messages", "the chat template fails on these messages at {}", shortened(error.what()));
}

/// A call that was cut off leaves a string, on which a template that walks through arguments fails.
/// The client will send that turn again and again, so a refusal would end the chat.
std::string run_on(const Block& program, jinja::Values messages, Dict& variables) {
  try {
    variables.set("messages", Value(messages));
    return run(program, variables);
  } catch (const RequestError&) {
    if (!empty_broken_arguments(messages)) throw;
  }
  variables.set("messages", Value(std::move(messages)));
  return run(program, variables);
}

Value with_continuation_mark(const Dict& message) {
  Dict marked;
  marked.update(message);
  marked.set("content", Value(message.get("content").as_string() + std::string(kContinuationMark)));
  return Value(std::move(marked));
}

std::string cut_at_continuation_mark(std::string_view prompt, const Dict& final_message) {
  const std::size_t mark = prompt.rfind(jinja::strip(kContinuationMark));
  const Value content = final_message.get("content");
  if (mark == std::string_view::npos ||
      jinja::search(prompt, jinja::strip(content.as_string())) == std::string_view::npos) {
    reject("continue_final_message",
           "the final message cannot be continued, because the chat template changes or drops it");
  }
  const std::string_view kept = prompt.substr(0, mark);
  const bool keeps_spaces = prompt.substr(mark).starts_with(kContinuationMark);
  return std::string(keeps_spaces ? kept : jinja::strip(kept, jinja::Side::kRight));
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
    read_variables(overrides.variables);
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
  if (files.general) config["chat_template"] = files.general->text;
  return config;
}

struct ChatTemplate::Parts {
  std::optional<Block> general;
  std::optional<Block> for_tools;
  /// The special tokens, and the variables that every request starts from.
  Dict defaults;

  const Block& program_for(const Dict& variables) const {
    if (for_tools && !variables.get("tools").is_absent_or_none()) return *for_tools;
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
  defaults.update(read_variables(overrides.variables));
  auto parts = std::make_unique<const Parts>(
      Parts{parse_source(files.general), parse_source(files.for_tools), std::move(defaults)});
  return std::unique_ptr<ChatTemplate>(new ChatTemplate(std::move(parts)));
}

std::string ChatTemplate::render(const Conversation& conversation) const {
  const bool continues = conversation.continue_final_message;
  if (continues && conversation.add_generation_prompt) {
    reject("continue_final_message",
           "continue_final_message needs add_generation_prompt to be false");
  }
  jinja::Values messages = read_messages(conversation.messages);
  const Value final_message = messages.back();
  if (continues) messages.back() = with_continuation_mark(final_message.as_dict());

  Dict variables;
  variables.update(parts_->defaults);
  variables.update(read_variables(conversation.variables));
  variables.set("add_generation_prompt", Value(conversation.add_generation_prompt));

  std::string prompt = run_on(parts_->program_for(variables), std::move(messages), variables);
  if (continues) return cut_at_continuation_mark(prompt, final_message.as_dict());
  return prompt;
}

}  // namespace sailfin
