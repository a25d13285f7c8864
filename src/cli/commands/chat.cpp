#include <algorithm>
#include <csignal>
#include <cstdlib>
#include <iterator>
#include <memory>

#include "cli/commands/commands.h"
#include "cli/commands/local_server.h"
#include "cli/commands/remote_api.h"
#include "cli/terminal/chat_input.h"
#include "cli/terminal/chat_session.h"
#include "cli/terminal/interruption.h"
#include "core/environment.h"
#include "core/error.h"
#include "options/engine_flags.h"

namespace sailfin {
namespace {

constexpr const char* kHelp =
    R"(/clear starts over, and /exit or Ctrl-D leaves. Ctrl-C stops a reply. """ opens and )"
    "closes a message of several lines. /image FILE adds an image to the next message";
constexpr std::string_view kImageCommand = "/image ";

struct ChatOptions {
  LocalServerOptions server;
  terminal::ChatSettings settings;
  std::string question;
  bool is_quick = false;
  std::vector<std::string> images;
  std::string url;
  std::string api_key;
  /// One that was given, and that only a model in this process could follow.
  std::string local_flag;
};

/// A message may start with a path.
bool looks_like_command(const std::string& message) {
  return message.starts_with('/') &&
         message.find_first_not_of("abcdefghijklmnopqrstuvwxyz?", 1) == std::string::npos;
}

/// A terminal quotes the name of a file that is dropped on it, or escapes its spaces.
std::string path_in(std::string_view typed) {
  typed.remove_prefix(typed.find_first_not_of(' '));
  const bool is_quoted = typed.size() > 1 && typed.front() == typed.back() &&
                         (typed.front() == '\'' || typed.front() == '"');
  if (is_quoted) return std::string(typed.substr(1, typed.size() - 2));
  std::string path = typed.starts_with("~/") ? environment_variable("HOME").value_or("~") : "";
  for (std::size_t i = path.empty() ? 0 : 1; i < typed.size(); ++i) {
    if (typed[i] == '\\' && i + 1 < typed.size()) ++i;
    path += typed[i];
  }
  return path;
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
        if (command.starts_with(kImageCommand)) {
          session.attach(path_in(std::string_view(command).substr(kImageCommand.size())));
          screen.note("The image goes with your next message");
        } else {
          session.say(*message);
        }
      } catch (const Error& error) {
        if (!input.is_interactive()) throw;
        screen.note(fmt::format("Error: {}", error.what()));
      }
    }
  }
}

void check_place(const ChatOptions& options) {
  if (!options.url.empty()) {
    if (options.local_flag.empty()) return;
    fail("--{} does not go with --url; give it to the server", options.local_flag);
  }
  if (options.server.engine.model.empty()) fail("model is required, or --url for a running server");
  if (!options.api_key.empty()) fail("--api-key needs --url");
}

int chat(const ChatOptions& options) {
  check_place(options);
  const std::string question =
      options.question == "-" ? TextFile::standard_input().read_rest() : options.question;
  if (options.is_quick && question.empty()) fail("--quick needs a question");
  terminal::ChatSettings settings = options.settings;
  const auto talk = [&](terminal::LocalApi& api, std::optional<int> context) {
    terminal::Screen screen;
    terminal::ChatSession session(api, screen, settings, context);
    for (const std::string& path : options.images) session.attach(path);
    if (options.is_quick) {
      session.say(question);
    } else {
      converse(session, screen);
    }
  };
  if (options.url.empty()) {
    LocalServer server(options.server);
    talk(server.api, server.engine.info().max_model_len);
  } else {
    const std::string key = options.api_key.empty()
                                ? environment_variable("VLLM_API_KEY").value_or("")
                                : options.api_key;
    const RemoteApi server(options.url, key);
    const bench::ModelCard card = server.find_model(options.server.engine.model);
    settings.model = card.name;
    terminal::LocalApi api(server.handler(), [] {});
    talk(api, card.max_model_len);
  }
  return EXIT_SUCCESS;
}

/// Makes each flag but the model and those in `own` leave its name in `given`.
void note_local_flags(std::vector<Flag>& flags, const std::vector<Flag>& own, std::string& given) {
  for (Flag& flag : flags) {
    if (flag.is_positional || std::ranges::count(own, flag.name, &Flag::name) > 0) continue;
    flag.convert = [&given, name = flag.name, convert = flag.convert](const std::string& value) {
      given = name;
      if (convert) convert(value);
    };
  }
}

}  // namespace

Command chat_command() {
  const auto options = std::make_shared<ChatOptions>();
  terminal::ChatSettings& settings = options->settings;
  const std::vector<Flag> own = {
      {"url", &options->url,
       "Talk to this running server, such as `http://127.0.0.1:8000`. The model is then one of its "
       "names, by default the first."},
      {"api-key", &options->api_key, "That server's key. The default is VLLM_API_KEY."},
      {.name = "quick",
       .target = &options->question,
       .help = "Answer this one question and leave. `-` takes all of the standard input.",
       .aliases = {"-q"},
       .convert = [options](const std::string& /*value*/) { options->is_quick = true; }},
      {"image", &options->images, "The files of images that go with the first message."},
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
  std::vector<Flag> flags = own;
  std::ranges::move(chat_flags(options->server), std::back_inserter(flags));
  flags = with_engine_flags(options->server.engine, flags);
  flag_called("model", flags).is_optional = true;
  note_local_flags(flags, own, options->local_flag);
  return {.name = "chat",
          .summary = "Talk to a model in the terminal.",
          .flags = std::move(flags),
          .run = [options] { return chat(*options); }};
}

}  // namespace sailfin
