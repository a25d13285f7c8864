// Usage: parser_bench KIND FOLDER. Runs one parser on FOLDER/input, for bench/parsers.py, and
// prints the CPU seconds that it took and the bytes by which it raised the peak of memory.

#include <fmt/core.h>
#include <malloc.h>
#include <nlohmann/json.hpp>

#include <ctime>
#include <fstream>
#include <functional>
#include <map>
#include <string>

#include "chat/formats/formats.h"
#include "chat/syntax/reply_parser.h"
#include "core/error.h"
#include "core/files.h"
#include "text/grammar/grammar.h"
#include "text/template/chat_template.h"
#include "text/tokenizer/stop_matcher.h"
#include "text/tokenizer/tokenizer.h"

namespace sailfin {
namespace {

using std::filesystem::path;

/// About one token.
constexpr std::size_t kPieceBytes = 4;

std::size_t memory_bytes(std::string_view field) {
  const std::string status = read_text_file("/proc/self/status");
  return std::stoul(status.substr(status.find(field) + field.size())) << 10;
}

void measure(const std::function<void()>& work) {
  malloc_trim(0);
  // This resets the peak.
  std::ofstream("/proc/self/clear_refs") << 5;
  const std::size_t before = memory_bytes("VmRSS:");
  const std::clock_t start = std::clock();
  work();
  const double seconds = static_cast<double>(std::clock() - start) / CLOCKS_PER_SEC;
  fmt::print("{} {}\n", seconds, std::max(memory_bytes("VmHWM:"), before) - before);
}

void match_stops(const path& folder, std::string_view text) {
  const auto stops =
      read_json_object(folder / "stops.json").at("stop").get<std::vector<std::string>>();
  measure([&] {
    StopMatcher matcher(stops, /*keep_stop=*/false);
    for (std::size_t i = 0; i < text.size(); i += kPieceBytes) {
      if (matcher.push(text.substr(i, kPieceBytes), /*may_stop=*/true).stop) fail("it stops");
    }
  });
}

void parse_reply(const CallFormat* calls, const path& folder, std::string_view text) {
  const Json schemas = read_json_object(folder / "tools.json");
  const auto tools = std::make_shared<Tools>();
  for (const auto& [name, schema] : schemas.get_ref<const Json::object_t&>()) {
    tools->push_back({.name = name, .parameters = &schema});
  }
  ReplyParser parser({.reasoning = &think_reasoning(), .calls = calls, .tools = tools});
  measure([&] {
    for (std::size_t i = 0; i < text.size(); i += kPieceBytes) {
      parser.push(text.substr(i, kPieceBytes), i + kPieceBytes >= text.size());
    }
  });
}

void compile(Constraint::Kind kind, const path& folder, const std::string& text) {
  const Tokenizer tokenizer(folder);
  GrammarCompiler compiler(tokenizer, read_json_object(folder / "config.json").at("vocab_size"),
                           {});
  // The first also indexes the vocabulary.
  compiler.compile({.kind = Constraint::Kind::kRegex, .text = "a"}, std::nullopt, true);
  measure([&] { compiler.compile({.kind = kind, .text = text}, std::nullopt, true); });
}

void run(const std::string& kind, const path& folder) {
  const std::string text = read_text_file(folder / "input");
  const std::map<std::string, const CallFormat*> syntaxes = {{"hermes", &hermes_calls()},
                                                             {"llama3", &llama3_calls()},
                                                             {"mistral", &mistral_calls()},
                                                             {"minimax", &minimax_m3_calls()}};
  const std::map<std::string, Constraint::Kind> constraints = {
      {"schema", Constraint::Kind::kJsonSchema},
      {"regex", Constraint::Kind::kRegex},
      {"grammar", Constraint::Kind::kGrammar}};
  if (kind == "json") {
    measure([&] { parse_json(text, "the input"); });
  } else if (kind == "tokenize") {
    const Tokenizer tokenizer(folder);
    measure([&] { tokenizer.encode(text, /*add_special_tokens=*/false); });
  } else if (kind == "template") {
    const auto chat = ChatTemplate::load(folder);
    measure([&] { chat->render({.messages = text}); });
  } else if (kind == "stop") {
    match_stops(folder, text);
  } else if (syntaxes.contains(kind)) {
    parse_reply(syntaxes.at(kind), folder, text);
  } else {
    compile(constraints.at(kind), folder, text);
  }
}

}  // namespace
}  // namespace sailfin

int main(int argc, char** argv) try {
  if (argc != 3) throw sailfin::Error("usage: parser_bench KIND FOLDER");
  sailfin::run(argv[1], argv[2]);
  return 0;
} catch (const std::exception& error) {
  fmt::print(stderr, "{}\n", error.what());
  return 1;
}
