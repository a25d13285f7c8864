// Parts: a model's reply, and the schemas of its tools by their names.

#include <nlohmann/json.hpp>

#include <string>

#include "fuzz/harness.h"
#include "text/reply/reply_parser.h"
#include "text/tokenizer/utf8.h"

namespace sailfin::fuzz {
namespace {

struct Reply {
  std::string reasoning;
  std::string content;
  /// A name and its arguments.
  std::vector<std::pair<std::string, std::string>> calls;
  bool has_whole_characters = true;

  void add(const ReplyDelta& delta) {
    append(reasoning, delta.reasoning);
    append(content, delta.content);
    for (const CallDelta& call : delta.calls) {
      if (!call.name.empty()) append(calls.emplace_back().first, call.name);
      expect(call.index == std::ssize(calls) - 1, "a call starts with its name, in its turn");
      append(calls.back().second, call.arguments);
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
    reply.add(parser.push(std::string(piece), &piece == &pieces.back()));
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
  expect(format.reasoning || !whole.calls.empty() || whole.content == text,
         "what is no call is content, byte for byte");
}

}  // namespace

void run(const Input& input) {
  Json schemas = Json::parse(input[1], nullptr, /*allow_exceptions=*/false);
  ReplyFormat format = {.schemas = std::make_shared<const Json>(
                            schemas.is_object() ? std::move(schemas) : Json::object())};
  // The reply's length chooses the kind of reasoning.
  const std::size_t size = input[0].size();
  if (size % 3 != 0) format.reasoning = size % 3 == 1 ? kThinkTags : kMiniMaxThinkTags;
  format.is_reasoning_open = size % 4 == 0;
  for (const CallSyntax syntax :
       {CallSyntax::kHermes, CallSyntax::kLlama3, CallSyntax::kMistral, CallSyntax::kMiniMaxM3}) {
    format.calls = syntax;
    check(format, input[0]);
  }
}

}  // namespace sailfin::fuzz
