#include "text/template/printing.h"

#include <algorithm>
#include <cmath>

#include "core/error.h"
#include "text/template/operators.h"
#include "text/template/unicode.h"

namespace sailfin::jinja {
namespace {

constexpr char32_t kLastAscii = 0x7F;
constexpr char32_t kLastLatin1 = 0xFF;
constexpr char32_t kFirstAstral = 0x10000;

/// Writes `text`, replacing each code point for which `escape` returns something. It is not asked
/// about those whose bytes are `is_plain`.
template <typename IsPlain, typename Escape>
void write_escaped(TextBuilder& out, std::string_view text, IsPlain is_plain, Escape escape) {
  constexpr std::size_t kCodePointsPerStep = 8;
  Sandbox::spend_steps(text.size() / kCodePointsPerStep);
  auto unwritten = text.begin();
  while (true) {
    text.remove_prefix(std::ranges::find_if_not(text, is_plain) - text.begin());
    if (text.empty()) break;
    const auto start = text.begin();
    const std::string replacement = escape(pop_front(text));
    if (replacement.empty()) continue;
    out << std::string_view(unwritten, start) << replacement;
    unwritten = text.begin();
  }
  out << std::string_view(unwritten, text.begin());
}

/// Needs no escape in Python's literals or in JSON.
constexpr auto kIsPlainAscii = [](unsigned char byte) {
  return byte >= ' ' && byte < kLastAscii && byte != '\\' && byte != '"' && byte != '\'';
};

/// The escapes that Python's literals and JSON share.
std::string short_escape(char32_t c, char quote) {
  if (c == '\\' || c == static_cast<char32_t>(quote)) return {'\\', static_cast<char>(c)};
  if (c == '\n') return "\\n";
  if (c == '\r') return "\\r";
  return c == '\t' ? "\\t" : "";
}

std::string repr_escape(char32_t c, char quote) {
  if (std::string escape = short_escape(c, quote); !escape.empty() || is_printable(c))
    return escape;
  const auto number = static_cast<unsigned>(c);
  if (c <= kLastLatin1) return fmt::format("\\x{:02x}", number);
  return c < kFirstAstral ? fmt::format("\\u{:04x}", number) : fmt::format("\\U{:08x}", number);
}

std::string json_escape(char32_t c, bool ensure_ascii) {
  constexpr unsigned kHighSurrogates = 0xD800;
  constexpr unsigned kLowSurrogates = 0xDC00;
  constexpr unsigned kSurrogatesPerHalf = 0x400;
  if (std::string escape = short_escape(c, '"'); !escape.empty()) return escape;
  if (c == '\b') return "\\b";
  if (c == '\f') return "\\f";
  if (c >= ' ' && (c < kLastAscii || !ensure_ascii)) return "";
  if (c < kFirstAstral) return fmt::format("\\u{:04x}", static_cast<unsigned>(c));
  const unsigned offset = c - kFirstAstral;
  return fmt::format("\\u{:04x}\\u{:04x}", kHighSurrogates + offset / kSurrogatesPerHalf,
                     kLowSurrogates + offset % kSurrogatesPerHalf);
}

std::string number_text(const Value& number) {
  if (const auto large = number.as_large_integer()) return std::to_string(*large);
  if (number.is_integral()) return std::to_string(number.as_integer());
  if (std::isnan(number.as_float())) return "nan";
  // fmt picks the same digits as Python and switches to an exponent at the same sizes.
  const std::string text = fmt::format("{}", number.as_float());
  return text.find_first_not_of("-0123456789") == std::string::npos ? text + ".0" : text;
}

void write_repr(TextBuilder& out, const Value& value);

void write_string_repr(TextBuilder& out, const Value& value) {
  const std::string& text = value.as_string();
  const bool prefers_double =
      text.find('\'') != std::string::npos && text.find('"') == std::string::npos;
  const char quote = prefers_double ? '"' : '\'';
  out << (value.is_markup() ? "Markup(" : "") << quote;
  write_escaped(out, text, kIsPlainAscii, [quote](char32_t c) { return repr_escape(c, quote); });
  out << quote << (value.is_markup() ? ")" : "");
}

void write_sequence_repr(TextBuilder& out, const Value& value) {
  const bool is_tuple = value.is(Flavor::kTuple);
  const bool is_view = !value.is_indexable();
  if (is_view) out << value.type_name() << '(';
  out << (is_tuple ? '(' : '[');
  std::string_view separator;
  for (const Value& item : value.items()) write_repr(out << std::exchange(separator, ", "), item);
  if (is_tuple && value.items().size() == 1) out << ',';
  out << (is_tuple ? ')' : ']') << (is_view ? ")" : "");
}

void write_dict_repr(TextBuilder& out, const Dict& dict) {
  out << '{';
  std::string_view separator;
  for (const auto& [key, value] : dict) {
    write_repr(out << std::exchange(separator, ", "), key);
    write_repr(out << ": ", value);
  }
  out << '}';
}

void write_repr(TextBuilder& out, const Value& value) {
  if (value.is(Kind::kUndefined)) {
    out << "Undefined";
  } else if (value.is(Kind::kNone)) {
    out << "None";
  } else if (value.is(Kind::kBool)) {
    out << (value.truthy() ? "True" : "False");
  } else if (value.is_number()) {
    out << number_text(value);
  } else if (value.is(Kind::kString)) {
    write_string_repr(out, value);
  } else if (value.is(Kind::kDict)) {
    write_dict_repr(out, value.as_dict());
  } else if (value.is(Kind::kSequence) && !value.is(Flavor::kGenerator) &&
             !value.is(Flavor::kRange)) {
    write_sequence_repr(out, value);
  } else {
    out << '<' << value.type_name() << '>';
  }
}

std::string json_scalar(const Value& value) {
  if (value.is(Kind::kNone)) return "null";
  if (value.is(Kind::kBool)) return value.truthy() ? "true" : "false";
  value.require_defined();
  if (!value.is_number()) fail("a {} cannot be written as JSON", value.type_name());
  if (std::isnan(value.as_float())) return "NaN";
  if (std::isinf(value.as_float())) return value.as_float() > 0 ? "Infinity" : "-Infinity";
  return number_text(value);
}

class JsonWriter {
 public:
  JsonWriter(TextBuilder& out, const JsonStyle& style) : out_(out), style_(style) {}

  void write(const Value& value) {
    if (value.is(Kind::kString)) {
      write_string(value.as_string());
    } else if (value.is(Kind::kDict)) {
      write_object(value.as_dict());
    } else if (value.is(Flavor::kList) || value.is(Flavor::kTuple)) {
      write_container('[', ']', value.items(), [&](const Value& item) { write(item); });
    } else {
      out_ << json_scalar(value);
    }
  }

 private:
  void write_string(std::string_view text) {
    out_ << '"';
    const auto is_plain = [keeps_all = !style_.ensure_ascii](unsigned char byte) {
      return kIsPlainAscii(byte) || (keeps_all && byte >= kLastAscii);
    };
    write_escaped(out_, text, is_plain,
                  [&](char32_t c) { return json_escape(c, style_.ensure_ascii); });
    out_ << '"';
  }

  void write_object(const Dict& dict) {
    std::vector<const Dict::Entry*> entries;
    for (const Dict::Entry& entry : dict) entries.push_back(&entry);
    if (style_.sort_keys) {
      std::ranges::stable_sort(entries, less, [](const Dict::Entry* entry) { return entry->key; });
    }
    write_container('{', '}', entries, [&](const Dict::Entry* entry) {
      write_string(entry->key.is(Kind::kString) ? entry->key.as_string() : json_scalar(entry->key));
      out_ << style_.key_separator;
      write(entry->value);
    });
  }

  template <typename Item, typename WriteItem>
  void write_container(char open, char close, const std::vector<Item>& items,
                       WriteItem write_item) {
    out_ << open;
    ++level_;
    std::string_view separator;
    for (const Item& item : items) {
      out_ << std::exchange(separator, style_.item_separator);
      start_line();
      write_item(item);
    }
    --level_;
    if (!items.empty()) start_line();
    out_ << close;
  }

  void start_line() {
    if (!style_.indent) return;
    out_ << '\n';
    for (int i = 0; i < level_; ++i) out_ << *style_.indent;
  }

  TextBuilder& out_;
  const JsonStyle& style_;
  int level_ = 0;
};

}  // namespace

Value to_text(const Value& value) {
  if (value.is(Kind::kString)) return value;
  return Value(value.is(Kind::kUndefined) ? "" : to_repr(value));
}

std::string to_repr(const Value& value) {
  TextBuilder out;
  write_repr(out, value);
  return out.take();
}

Value escape_html(const Value& value) {
  if (value.is_markup()) return value;
  TextBuilder out;
  write_escaped(
      out, to_text(value).as_string(), [](char) { return false; },
      [](char32_t c) -> std::string {
        if (c == '&') return "&amp;";
        if (c == '<') return "&lt;";
        if (c == '>') return "&gt;";
        return c == '"' || c == '\'' ? fmt::format("&#{};", static_cast<unsigned>(c)) : "";
      });
  return Value::markup(out.take());
}

std::string to_json(const Value& value, const JsonStyle& style) {
  TextBuilder out;
  JsonWriter(out, style).write(value);
  return out.take();
}

}  // namespace sailfin::jinja
