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

Json openai_error(const ApiError& error) {
  return {{"message", error.message},
          {"type", error_type(error.status)},
          {"param", error.param.empty() ? Json() : Json(error.param)},
          {"code", static_cast<int>(error.status)}};
}

std::string openai_error_body(const ApiError& error) {
  return to_text({{"error", openai_error(error)}});
}

ResponsePart error_response(HttpStatus status, std::string_view message, std::string_view param) {
  const ApiError error = {status, std::string(message), std::string(param)};
  return {.status = status, .body = openai_error_body(error), .error = error};
}

ResponsePart busy_response(std::string_view refusal, std::string_view reason) {
  ResponsePart error =
      error_response(HttpStatus::kUnavailable, fmt::format("{}; try again later", reason));
  error.headers.emplace_back("Retry-After", "1");
  error.refusal = refusal;
  return error;
}

std::string named_event(std::string_view name, std::string_view data) {
  return fmt::format("event: {}\ndata: {}\n\n", name, data);
}

std::string named_event(const Json& data) {
  return named_event(data.at("type").get_ref<const std::string&>(), to_text(data));
}

std::string last_events(const ApiError& error, const Protocol& protocol) {
  const std::string body = protocol.error_body(error);
  if (protocol.names_events) return named_event("error", body);
  return fmt::format("data: {}\n\n{}", body, kLastEvent);
}

}  // namespace sailfin
