// Parts: a model's reply, and the schemas of its tools by their names.

#include <nlohmann/json.hpp>

#include <string>

#include "chat/formats/formats.h"
#include "chat/syntax/reply_parser.h"
#include "fuzz/harness.h"
#include "text/tokenizer/utf8.h"

namespace sailfin::fuzz {
namespace {

struct Reply {
  std::string reasoning;
  std::string content;
  /// A name and its arguments.
  std::vector<std::pair<std::string, std::string>> calls;
  bool has_whole_characters = true;

  void add(const ChatEvents& events) {
    using Kind = ChatEvent::Kind;
    for (const auto& [kind, text] : events) {
      if (kind == Kind::kReasoning) append(reasoning, text);
      if (kind == Kind::kContent) append(content, text);
      if (kind == Kind::kCall) append(calls.emplace_back().first, text);
      if (kind != Kind::kArguments) continue;
      expect(!calls.empty(), "a call starts with its name");
      append(calls.back().second, text);
    }
  }

  void append(std::string& text, const std::string& piece) {
    text += piece;
    has_whole_characters = has_whole_characters && tokenizing::is_valid_utf8(piece);
  }

  bool says_the_same(const Reply& other) const {
    return reasoning == other.reasoning && content == other.content && calls == other.calls;
  }
};

Reply parse(const ReplyFormat& format, const std::vector<std::string_view>& pieces) {
  ReplyParser parser(format);
  Reply reply;
  for (const std::string_view& piece : pieces) {
    reply.add(parser.push(piece, &piece == &pieces.back()));
  }
  return reply;
}

void check(const ReplyFormat& format, std::string_view text) {
  const Reply whole = parse(format, {text});
  const Reply cut = parse(format, pieces_of(text));
  std::vector<std::string_view> bytes;
  for (std::size_t i = 0; i <= text.size(); ++i) bytes.push_back(text.substr(i, 1));
  expect(whole.says_the_same(cut) && whole.says_the_same(parse(format, bytes)),
         "every way of cutting a reply gives the same result");
  expect(cut.has_whole_characters || !tokenizing::is_valid_utf8(text), "no character is cut");
  const bool separates = format.reasoning != nullptr && format.separates_reasoning;
  expect(separates || !whole.calls.empty() || whole.content == text,
         "what is no call is content, byte for byte");
  if (format.calls != &gemma4_calls() && format.calls != &pythonic_calls()) return;
  for (std::size_t i = 0; i + 1 < whole.calls.size() && tokenizing::is_valid_utf8(text); ++i) {
    expect(Json::accept(whole.calls[i].second), "the literals of a call that has ended are JSON");
  }
}

}  // namespace

void run(const Input& input) {
  const Json schemas = Json::parse(input[1], nullptr, /*allow_exceptions=*/false);
  const auto tools = std::make_shared<Tools>();
  if (schemas.is_object()) {
    for (const auto& [name, schema] : schemas.get_ref<const Json::object_t&>()) {
      tools->push_back({.name = name, .parameters = &schema});
    }
  }
  // The reply's length chooses the rest.
  const std::size_t size = input[0].size();
  ReplyFormat format = {.is_reasoning_open = size % 4 == 0,
                        .separates_reasoning = size % 5 != 0,
                        .tools = tools,
                        .has_calls_or_content = size % 7 == 0};
  const std::vector<const ReasoningFormat*> others = {nullptr, &think_reasoning(),
                                                      &gemma4_reasoning(), &minimax_m3_reasoning()};
  for (const CallFormat* calls : call_formats()) {
    format.calls = calls;
    format.reasoning =
        calls->has_channels ? &harmony_reasoning() : others[size / 4 % others.size()];
    check(format, input[0]);
  }
}

}  // namespace sailfin::fuzz
