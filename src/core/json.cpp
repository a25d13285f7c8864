#include "core/json.h"

#include <nlohmann/json.hpp>

#include <string>
#include <unordered_map>
#include <vector>

#include "core/error.h"
#include "core/files.h"

namespace sailfin {
namespace {

// Copying and printing a value recurse, so depth must be bounded to keep the stack whole.
constexpr std::size_t kMaxDepth = 128;

/// Builds a Json in linear time. The library's own builder scans an ordered object for every
/// key, which takes minutes on an object with a million of them.
class TreeBuilder {
 public:
  TreeBuilder(Json& root, std::string_view source) : root_(root), source_(source) {}

  bool null() { return add(nullptr); }
  bool boolean(bool value) { return add(value); }
  bool number_integer(Json::number_integer_t value) { return add(value); }
  bool number_unsigned(Json::number_unsigned_t value) { return add(value); }
  bool number_float(double value, const std::string& /*text*/) { return add(value); }
  bool string(std::string& value) { return add(std::move(value)); }
  bool binary(Json::binary_t& value) { return add(std::move(value)); }
  bool start_object(std::size_t /*size*/) { return open(/*is_object=*/true); }
  bool start_array(std::size_t /*size*/) { return open(/*is_object=*/false); }
  bool end_array() { return close(std::move(open_.back().values)); }

  bool key(std::string& name) {
    Container& object = open_.back();
    const auto [entry, is_new] = object.places.try_emplace(name, object.keys.size());
    object.next = entry->second;
    if (is_new) {
      object.keys.push_back(std::move(name));
      object.values.emplace_back();
    }
    return true;
  }

  bool end_object() {
    Container& object = open_.back();
    Json::object_t members;
    members.reserve(object.keys.size());
    for (std::size_t i = 0; i < object.keys.size(); ++i) {
      members.emplace_back(std::move(object.keys[i]), std::move(object.values[i]));
    }
    return close(std::move(members));
  }

  bool parse_error(std::size_t /*offset*/, const std::string& /*token*/,
                   const Json::exception& error) {
    // The library's message starts with its own id and ends with raw input, perhaps not UTF-8.
    std::string_view reason = error.what();
    reason.remove_prefix(reason.find(']') + 2);
    // That for a number that is too large quotes all of it.
    fail("{} is not valid JSON: {:.300}", source_, reason.substr(0, reason.find("; last read")));
  }

 private:
  struct Container {
    bool is_object = false;
    Json::array_t values;
    std::vector<std::string> keys;
    std::unordered_map<std::string, std::size_t> places;
    std::size_t next = 0;
  };

  bool add(Json value) {
    if (open_.empty()) {
      root_ = std::move(value);
    } else if (Container& parent = open_.back(); parent.is_object) {
      parent.values[parent.next] = std::move(value);
    } else {
      parent.values.push_back(std::move(value));
    }
    return true;
  }

  bool open(bool is_object) {
    if (open_.size() == kMaxDepth) fail("{} nests deeper than {} levels", source_, kMaxDepth);
    open_.push_back({.is_object = is_object});
    return true;
  }

  bool close(Json value) {
    open_.pop_back();
    return add(std::move(value));
  }

  Json& root_;
  std::string_view source_;
  std::vector<Container> open_;
};

}  // namespace

Json parse_json(std::string_view text, std::string_view source) {
  Json root;
  TreeBuilder builder(root, source);
  Json::sax_parse(text, &builder);
  return root;
}

Json read_json_object(const std::filesystem::path& path) {
  Json value = parse_json(read_text_file(path), path.string());
  if (!value.is_object()) fail("{} must hold a JSON object", path.string());
  return value;
}

}  // namespace sailfin
