// Parts: a template, its messages, its further variables, and tokenizer_config.json.

#include <string>

#include "fuzz/harness.h"
#include "text/template/builtins.h"
#include "text/template/chat_template.h"
#include "text/template/interpreter.h"
#include "text/template/json_value.h"
#include "text/template/message_values.h"
#include "text/template/parser.h"
#include "text/template/repairs.h"
#include "text/template/unicode.h"

namespace sailfin::fuzz {
namespace {

/// Under the sanitizers, a runaway would take a minute to reach the real limit.
constexpr std::size_t kSteps = 20'000;

/// The model's files and a continued message, with a template that cannot run away.
void render_by_way_of_files(const Input& input, Conversation conversation) {
  set_file("tokenizer_config.json", input[3]);
  read_tokenizer_config(folder(), {});
  const auto chat = ChatTemplate::load(
      folder(), {.text = "{% for m in messages %}{{ m.content | trim }}{{ eos_token }}{% endfor %}",
                 .variables = conversation.variables});
  conversation.add_generation_prompt = false;
  conversation.continue_final_message = true;
  expect(jinja::is_valid_utf8(chat->render(conversation)), "a continued prompt is valid UTF-8");
}

}  // namespace

void run(const Input& input) {
  const Conversation conversation = {
      .messages = input[1].empty() ? R"([{"role": "user"}])" : std::string(input[1]),
      .variables = std::string(input[2])};
  if (!input[3].empty()) accepts([&] { render_by_way_of_files(input, conversation); });

  const jinja::Block program = jinja::parse(input[0]);
  Json given = read_variables(parse_variables(conversation.variables));
  Chat chat = {read_messages(parse_field(conversation.messages, "messages")), given["tools"],
               given["documents"]};
  // The template's hash chooses the repairs.
  repair(chat, std::hash<std::string_view>()(input[0]) & all_repairs());
  jinja::Dict variables;
  variables.update(jinja::to_value(given).as_dict());
  variables.set("messages", write_messages(chat.messages, {}));
  expect(jinja::is_valid_utf8(jinja::render(program, variables, kSteps)),
         "a prompt is valid UTF-8");
}

}  // namespace sailfin::fuzz
