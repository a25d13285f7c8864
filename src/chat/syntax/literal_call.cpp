#include "chat/syntax/literal_call.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <array>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "chat/syntax/argument_types.h"
#include "text/reply/scanning.h"

namespace sailfin {
namespace {

constexpr std::size_t kMostNameBytes = 512;
/// Brackets that lie deeper are text.
constexpr std::size_t kMostDepth = 64;
/// The longer of two that begin alike comes first.
constexpr auto kQuotes = std::to_array<std::string_view>({kGemmaQuote, "\"\"\"", "'''", "\"", "'"});

bool is_one_of(char byte, std::string_view bytes) {
  return bytes.find(byte) != std::string_view::npos;
}

/// What a string of Python or JSON holds. Unknown escapes stay as they are.
std::string unescaped(std::string_view text) {
  std::string json = "\"";
  for (std::string_view rest = text; !rest.empty();) {
    if (consume(rest, "\\'")) {
      json += '\'';
    } else if (consume(rest, "\\x")) {
      json += "\\u00";
    } else if (rest.size() > 1 && rest[0] == '\\' && is_one_of(rest[1], "\"\\/bfnrtu")) {
      json += rest.substr(0, 2);
      rest.remove_prefix(2);
    } else {
      append_escaped(json, rest[0]);
      rest.remove_prefix(1);
    }
  }
  const Json value = Json::parse(json + '"', nullptr, /*allow_exceptions=*/false);
  return value.is_string() ? value.get<std::string>() : std::string(text);
}

class LiteralCall final : public CallReader {
 public:
  LiteralCall(const Tools& tools, std::string_view close) : tools_(tools), close_(close) {}

  Status push(char byte) override {
    if (name.empty()) return read_name(byte);
    held_ += byte;
    std::string_view rest = held_;
    for (bool can_go_on = true; can_go_on && !rest.empty() && !open_.empty();) {
      can_go_on = quote_.empty() ? read_outside_string(rest) : read_within_string(rest);
    }
    held_.erase(0, held_.size() - rest.size());
    return open_.empty() ? Status::kDone : Status::kReading;
  }

 private:
  enum class Next : std::uint8_t { kKey, kValue, kComma };

  struct Container {
    bool is_object = false;
    ArgumentTypes types;
    /// Those of the value that comes next.
    ArgumentTypes inner;
    bool is_empty = true;
  };

  Status read_name(char byte) {
    if (byte != '{' && byte != '(') {
      word_ += byte;
      const bool is_broken = is_one_of(byte, kAfterLiteralName) || word_.size() > kMostNameBytes;
      return is_broken ? Status::kBroken : Status::kReading;
    }
    std::string_view function = word_;
    if (!consume(function, "call:")) consume(function, ":");
    if (function.empty()) return Status::kBroken;
    name = function;
    word_.clear();
    open(/*is_object=*/true, schema_.emplace(find_tool(tools_, name)).types());
    return Status::kReading;
  }

  // These two return false if they need more text.
  bool read_within_string(std::string_view& text) {
    const bool has_escapes = quote_ != kGemmaQuote;
    const bool is_streaming = !has_escapes && next_ == Next::kValue;
    if (may_become(text, quote_) || (has_escapes && text == "\\")) return false;
    if (consume(text, quote_)) {
      quote_ = {};
      if (has_escapes) word_ = unescaped(word_);
      if (next_ == Next::kKey) {
        is_key_quoted_ = true;
      } else {
        arguments += is_streaming ? "\"" : json_string(std::exchange(word_, {}));
        next_ = Next::kComma;
      }
      return true;
    }
    const std::size_t size = has_escapes && text[0] == '\\' ? 2 : 1;
    if (is_streaming) {
      append_escaped(arguments, text[0]);
    } else {
      word_ += text.substr(0, size);
    }
    text.remove_prefix(size);
    return true;
  }

  bool read_outside_string(std::string_view& text) {
    if (may_become(text, close_)) return false;
    if (consume(text, close_)) {
      while (!open_.empty()) close();
      return true;
    }
    // Within a word, only Gemma's is a quote.
    for (const std::string_view quote :
         std::span(kQuotes).first(word_.empty() ? kQuotes.size() : 1)) {
      if (may_become(text, quote)) return false;
      if (!consume(text, quote)) continue;
      begin_string(quote);
      return true;
    }
    read_plain(text[0]);
    text.remove_prefix(1);
    return true;
  }

  void read_plain(char byte) {
    const bool is_between = word_.empty() || is_key_quoted_;
    if (is_between && is_space(byte)) return;
    if (byte == '(' && !is_between) ++word_parentheses_;
    if (byte == ')' && word_parentheses_ > 0) {
      --word_parentheses_;
    } else if (is_one_of(byte, "}])")) {
      return close();
    } else if (byte == ',') {
      return end_entry();
    }
    if (next_ == Next::kComma) end_entry();
    if (next_ == Next::kKey && is_one_of(byte, ":=")) return end_key();
    if (next_ == Next::kValue && is_between && is_one_of(byte, "{[(") &&
        open_.size() < kMostDepth) {
      begin_value();
      return open(byte == '{', open_.back().inner);
    }
    word_ += byte;
  }

  void begin_string(std::string_view quote) {
    if (next_ == Next::kComma) end_entry();
    if (next_ == Next::kValue) {
      begin_value();
      if (!word_.empty()) {
        // It is the opening quote that is missing.
        arguments += json_string(take_word());
        next_ = Next::kComma;
        return;
      }
      if (quote == kGemmaQuote) arguments += '"';
    }
    quote_ = quote;
  }

  std::string take_word() {
    if (!std::exchange(is_key_quoted_, false)) word_.resize(without_trailing_spaces(word_).size());
    word_parentheses_ = 0;
    return std::exchange(word_, {});
  }

  void separate() {
    if (!std::exchange(open_.back().is_empty, false)) arguments += ", ";
  }

  void end_key() {
    const std::string key = take_word();
    separate();
    arguments += json_string(key) + ": ";
    open_.back().inner = open_.back().types.of_property(key);
    next_ = Next::kValue;
  }

  void begin_value() {
    if (!open_.back().is_object) separate();
  }

  /// A word without a key is dropped.
  void end_entry() {
    const std::string word = take_word();
    const Container& container = open_.back();
    if (next_ == Next::kValue && (container.is_object || !word.empty())) {
      begin_value();
      const std::string_view json = word.empty() ? "null" : with_json_words(word);
      arguments +=
          json == "null" || container.inner.is_typed(json) ? std::string(json) : json_string(word);
    }
    next_ = container.is_object ? Next::kKey : Next::kValue;
  }

  void open(bool is_object, ArgumentTypes types) {
    ArgumentTypes items = types.of_item();
    open_.push_back({is_object, std::move(types), std::move(items)});
    arguments += is_object ? '{' : '[';
    next_ = is_object ? Next::kKey : Next::kValue;
  }

  void close() {
    end_entry();
    arguments += open_.back().is_object ? '}' : ']';
    open_.pop_back();
    next_ = Next::kComma;
  }

  const Tools& tools_;
  std::string_view close_;
  std::optional<ToolSchema> schema_;
  /// The latest text, as long as it may be the start of a marker.
  std::string held_;
  std::vector<Container> open_;
  Next next_ = Next::kKey;
  /// That of the string that is being read, or empty.
  std::string_view quote_;
  /// The name, a key, or a value that is not streamed.
  std::string word_;
  int word_parentheses_ = 0;
  bool is_key_quoted_ = false;
};

}  // namespace

std::unique_ptr<CallReader> read_literal_call(const Tools& tools, std::string_view close) {
  return std::make_unique<LiteralCall>(tools, close);
}

}  // namespace sailfin
