#include "server/request/image_parts.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <string_view>

#include "images/sources/data_url.h"

namespace sailfin {
namespace {

/// Enough for a source in a block, in a tool's result, in a message.
constexpr int kMostDepth = 9;

ImageParts find_parts(const Json& value, int depth) {
  ImageParts found = ImageParts::kNone;
  if (depth > kMostDepth || !value.is_structured()) return found;
  if (value.is_array()) {
    for (const Json& item : value) found = std::max(found, find_parts(item, depth + 1));
    return found;
  }
  for (const auto& [key, member] : value.get_ref<const Json::object_t&>()) {
    const std::string_view name = key;
    const bool is_link = name == "url" || name == "image_url" || name == "image";
    if (is_link && member.is_string()) {
      const bool is_inline = is_data_url(member.get_ref<const std::string&>());
      found = std::max(found, is_inline ? ImageParts::kInline : ImageParts::kFetched);
    } else if (name == "media_type") {
      found = std::max(found, ImageParts::kInline);
    } else if (is_link || name == "content" || name == "output" || name == "source" ||
               (depth == 0 && (name == "messages" || name == "input"))) {
      found = std::max(found, find_parts(member, depth + 1));
    }
  }
  return found;
}

}  // namespace

ImageParts find_image_parts(const Json& body) { return find_parts(body, 0); }

}  // namespace sailfin
