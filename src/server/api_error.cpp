#include "server/api_error.h"

#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include "core/json_text.h"

namespace sailfin {
namespace {

std::string_view error_type(HttpStatus status) {
  if (status == HttpStatus::kUnauthorized) return "AuthenticationError";
  if (status == HttpStatus::kForbidden) return "PermissionDeniedError";
  if (status == HttpStatus::kNotFound) return "NotFoundError";
  if (status == HttpStatus::kUnavailable) return "ServiceUnavailableError";
  return status == HttpStatus::kInternalError ? "InternalServerError" : "BadRequestError";
}

}  // namespace

ResponsePart error_response(HttpStatus status, std::string_view message, std::string_view param) {
  const Json error = {{"message", message},
                      {"type", error_type(status)},
                      {"param", param.empty() ? Json() : Json(param)},
                      {"code", static_cast<int>(status)}};
  return {.status = status, .body = to_text({{"error", error}})};
}

ResponsePart busy_response(std::string_view reason) {
  ResponsePart error =
      error_response(HttpStatus::kUnavailable, fmt::format("{}; try again later", reason));
  error.headers.emplace_back("Retry-After", "1");
  return error;
}

std::string last_events(const ResponsePart& error) {
  return fmt::format("data: {}\n\n{}", error.body, kLastEvent);
}

}  // namespace sailfin
