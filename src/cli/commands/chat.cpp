#include <algorithm>
#include <csignal>
#include <cstdlib>
#include <iterator>
#include <memory>

#include "cli/commands/commands.h"
#include "cli/commands/local_server.h"
#include "cli/terminal/chat_input.h"
#include "cli/terminal/chat_session.h"
#include "cli/terminal/interruption.h"
#include "core/error.h"
#include "options/engine_flags.h"

namespace sailfin {
namespace {

constexpr const char* kHelp =
    R"(/clear starts over, and /exit or Ctrl-D leaves. Ctrl-C stops a reply. """ opens and )"
    "closes a message of several lines";

struct ChatOptions {
  LocalServerOptions server;
  terminal::ChatSettings settings;
  std::string question;
  bool is_quick = false;
};

/// A message may start with a path.
bool looks_like_command(const std::string& message) {
  return message.starts_with('/') &&
         message.find_first_not_of("abcdefghijklmnopqrstuvwxyz?", 1) == std::string::npos;
}

void converse(terminal::ChatSession& session, terminal::Screen& screen) {
  terminal::ChatInput input;
  if (input.is_interactive()) {
    terminal::catch_interruptions({SIGINT});
    screen.note(kHelp);
  }
  while (const std::optional<std::string> message = input.read_message()) {
    const std::string command = message->substr(0, message->find_last_not_of(' ') + 1);
    if (command == "/exit") return;
    if (command == "/clear") {
      session.clear();
      screen.note("The conversation starts over");
    } else if (looks_like_command(command)) {
      screen.note(kHelp);
    } else {
      try {
        session.say(*message);
      } catch (const Error& error) {
        if (!input.is_interactive()) throw;
        screen.note(fmt::format("Error: {}", error.what()));
      }
    }
  }
}

int chat(const ChatOptions& options) {
  const std::string question =
      options.question == "-" ? TextFile::standard_input().read_rest() : options.question;
  if (options.is_quick && question.empty()) fail("--quick needs a question");
  LocalServer server(options.server);
  terminal::Screen screen;
  terminal::ChatSession session(server.api, screen, options.settings,
                                server.engine.info().max_model_len);
  if (options.is_quick) {
    session.say(question);
  } else {
    converse(session, screen);
  }
  return EXIT_SUCCESS;
}

}  // namespace

Command chat_command() {
  const auto options = std::make_shared<ChatOptions>();
  terminal::ChatSettings& settings = options->settings;
  std::vector<Flag> flags = {
      {.name = "quick",
       .target = &options->question,
       .help = "Answer this one question and leave. `-` takes all of the standard input.",
       .aliases = {"-q"},
       .convert = [options](const std::string& /*value*/) { options->is_quick = true; }},
      {"system-prompt", &settings.system_prompt, "Instructions that start every conversation."},
      {"temperature", &settings.temperature,
       "0 takes the likeliest token. This and the next four default to the model's own."},
      {"top-p", &settings.top_p, "Sample from the likeliest tokens that add up to this share."},
      {"top-k", &settings.top_k, "Sample from so many of the likeliest tokens."},
      {"min-p", &settings.min_p,
       "Leave out tokens below this share of the likeliest one's chance."},
      {"repetition-penalty", &settings.repetition_penalty, "Above 1, it discourages repeats."},
      {"max-tokens", &settings.max_tokens, "The most tokens in a reply."},
  };
  std::ranges::move(chat_flags(options->server), std::back_inserter(flags));
  return {.name = "chat",
          .summary = "Talk to a model in the terminal.",
          .flags = with_engine_flags(options->server.engine, flags),
          .run = [options] { return chat(*options); }};
}

}  // namespace sailfin
