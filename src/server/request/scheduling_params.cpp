#include "server/request/scheduling_params.h"

#include <algorithm>
#include <limits>

#include "core/error.h"
#include "core/parse_number.h"

namespace sailfin {
namespace {

/// Every prompt and every scheduler keeps a copy.
constexpr std::size_t kMaxSaltBytes = 256;

/// It begins with its length, so that no two pairs of salts join to the same text.
std::string read_salt(const JsonField& fields, const char* name) {
  const std::optional<std::string> salt = fields.text(name);
  if (salt && (salt->empty() || salt->size() > kMaxSaltBytes)) {
    reject(name, "{} must have from 1 to {} bytes, not {}", name, kMaxSaltBytes, salt->size());
  }
  return salt ? fmt::format("{}:{}", salt->size(), *salt) : ":";
}

}  // namespace

std::string read_cache_salt(const JsonField& fields) {
  return read_salt(fields, "cache_salt") + read_salt(fields, "extra_key");
}

std::string_view plain_salt(std::string_view text) {
  const std::size_t colon = text.find(':');
  const std::size_t size = parse_number<std::size_t>(text.substr(0, colon)).value_or(0);
  const bool is_alone = colon != std::string_view::npos && text.size() == colon + size + 2;
  return is_alone ? text.substr(colon + 1, size) : text;
}

void read_scheduling_params(const JsonField& fields, Urgency urgency, std::span<Request> requests) {
  std::int64_t priority = fields.integer("priority").value_or(0);
  if (urgency == Urgency::kHigherFirst) {
    priority = -std::max(priority, -std::numeric_limits<std::int64_t>::max());
  }
  const std::string salt = read_cache_salt(fields);
  for (Request& request : requests) {
    request.priority = priority;
    request.cache_salt = salt;
  }
}

}  // namespace sailfin
