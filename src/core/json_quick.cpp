#include "core/json_quick.h"

#include <cstdint>
#include <limits>
#include <string>
#include <utility>

#include <boost/json/basic_parser_impl.hpp>
#include <boost/json/src.hpp>

#include "core/json_builder.h"
#include "core/parse_number.h"

namespace sailfin {
namespace {

using boost::json::string_view;
using boost::system::error_code;

/// Boost names these members. A method that returns false ends the parse.
class Handler {
 public:
  // NOLINTBEGIN(readability-identifier-naming)
  static constexpr std::size_t max_object_size = std::numeric_limits<std::size_t>::max();
  static constexpr std::size_t max_array_size = max_object_size;
  static constexpr std::size_t max_key_size = max_object_size;
  static constexpr std::size_t max_string_size = max_object_size;
  // NOLINTEND(readability-identifier-naming)

  static bool on_document_begin(error_code& /*error*/) { return true; }
  static bool on_document_end(error_code& /*error*/) { return true; }
  static bool on_comment_part(string_view /*part*/, error_code& /*error*/) { return true; }
  static bool on_comment(string_view /*part*/, error_code& /*error*/) { return true; }

  bool on_array_begin(error_code& /*error*/) { return builder.open(/*is_object=*/false); }
  bool on_object_begin(error_code& /*error*/) { return builder.open(/*is_object=*/true); }
  bool on_array_end(std::size_t /*size*/, error_code& /*error*/) { return close(); }
  bool on_object_end(std::size_t /*size*/, error_code& /*error*/) { return close(); }

  bool on_key_part(string_view part, std::size_t /*size*/, error_code& /*error*/) {
    return hold(part);
  }
  bool on_string_part(string_view part, std::size_t /*size*/, error_code& /*error*/) {
    return hold(part);
  }
  bool on_number_part(string_view part, error_code& /*error*/) { return hold(part); }

  bool on_key(string_view end, std::size_t /*size*/, error_code& /*error*/) {
    builder.key(whole(end));
    return true;
  }
  bool on_string(string_view end, std::size_t /*size*/, error_code& /*error*/) {
    return add(whole(end));
  }
  bool on_bool(bool value, error_code& /*error*/) { return add(value); }
  bool on_null(error_code& /*error*/) { return add(nullptr); }

  bool on_uint64(std::uint64_t value, string_view /*end*/, error_code& /*error*/) {
    return add(value);
  }
  /// A Json holds a number as signed only if it has a sign, which "-0" has.
  bool on_int64(std::int64_t value, string_view end, error_code& /*error*/) {
    const bool has_sign = value < 0 || (value == 0 && whole(end).starts_with('-'));
    return has_sign ? add(value) : add(static_cast<std::uint64_t>(value));
  }
  /// Boost's own value may be a bit off, and it takes some integers for fractions.
  bool on_double(double /*value*/, string_view end, error_code& /*error*/) {
    const std::string text = whole(end);
    const std::optional<double> value = parse_number<double>(text);
    return text.find_first_of(".eE") != std::string::npos && value && add(*value);
  }

  JsonBuilder builder;

 private:
  template <typename Value>
  bool add(Value&& value) {
    builder.add(std::forward<Value>(value));
    return true;
  }

  bool close() {
    builder.close();
    return true;
  }

  bool hold(string_view part) {
    held_.append(part.data(), part.size());
    return true;
  }

  std::string whole(string_view end) {
    if (held_.empty()) return {end.data(), end.size()};
    hold(end);
    std::string text = held_;
    held_.clear();
    return text;
  }

  /// The start of a string or a number that comes in parts.
  std::string held_;
};

}  // namespace

std::optional<Json> parse_json_quickly(std::string_view text) {
  boost::json::parse_options options;
  options.max_depth = JsonBuilder::kMaxDepth;
  boost::json::basic_parser<Handler> parser(options);
  error_code error;
  const std::size_t read = parser.write_some(/*more=*/false, text.data(), text.size(), error);
  if (error || !parser.done() || read != text.size()) return std::nullopt;
  return parser.handler().builder.take();
}

}  // namespace sailfin
