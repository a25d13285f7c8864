#include "core/json.h"

#include <nlohmann/json.hpp>

#include <string>
#include <utility>

#include "core/error.h"
#include "core/files.h"
#include "core/json_builder.h"
#include "core/json_quick.h"

namespace sailfin {
namespace {

/// For the library's own parser, which is slow but says where a text is wrong and why.
class Handler {
 public:
  explicit Handler(std::string_view source) : source_(source) {}

  bool null() { return add(nullptr); }
  bool boolean(bool value) { return add(value); }
  bool number_integer(Json::number_integer_t value) { return add(value); }
  bool number_unsigned(Json::number_unsigned_t value) { return add(value); }
  bool number_float(double value, const std::string& /*text*/) { return add(value); }
  bool string(std::string& value) { return add(std::move(value)); }
  bool binary(Json::binary_t& value) { return add(std::move(value)); }
  bool start_object(std::size_t /*size*/) { return open(/*is_object=*/true); }
  bool start_array(std::size_t /*size*/) { return open(/*is_object=*/false); }
  bool end_object() { return close(); }
  bool end_array() { return close(); }

  bool key(std::string& name) {
    builder_.key(std::move(name));
    return true;
  }

  bool parse_error(std::size_t /*offset*/, const std::string& /*token*/,
                   const Json::exception& error) {
    // The library's message starts with its own id and ends with raw input, perhaps not UTF-8.
    std::string_view reason = error.what();
    reason.remove_prefix(reason.find(']') + 2);
    // That for a number that is too large quotes all of it.
    fail("{} is not valid JSON: {:.300}", source_, reason.substr(0, reason.find("; last read")));
  }

  Json take() { return builder_.take(); }

 private:
  bool add(Json value) {
    builder_.add(std::move(value));
    return true;
  }

  bool open(bool is_object) {
    if (!builder_.open(is_object)) {
      fail("{} nests deeper than {} levels", source_, JsonBuilder::kMaxDepth);
    }
    return true;
  }

  bool close() {
    builder_.close();
    return true;
  }

  std::string_view source_;
  JsonBuilder builder_;
};

}  // namespace

Json parse_json(std::string_view text, std::string_view source) {
  if (std::optional<Json> value = parse_json_quickly(text)) return *std::move(value);
  Handler handler(source);
  Json::sax_parse(text, &handler);
  return handler.take();
}

Json read_json_object(const std::filesystem::path& path) {
  Json value = parse_json(read_text_file(path), path.string());
  if (!value.is_object()) fail("{} must hold a JSON object", path.string());
  return value;
}

}  // namespace sailfin
