#include "cli/terminal/batch_format.h"

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <array>

#include "core/error.h"
#include "core/json_text.h"
#include "server/http/request_target.h"
#include "server/request/fields.h"

namespace sailfin::terminal {
namespace {

constexpr std::string_view kIdPrefix = kRecordStart.substr(kRecordStart.rfind('"') + 1);
constexpr auto kRoutes = std::to_array<std::string_view>(
    {"/v1/chat/completions", "/v1/completions", "/v1/responses", "/v1/embeddings", "/score",
     "/v1/score", "/rerank", "/v1/rerank", "/v2/rerank"});

/// Throws RequestError, and leaves what it has read by then.
void read_fields(const Json& object, BatchRequest& request) {
  if (!object.is_object())
    reject("", "the line must be one JSON object, with custom_id, url and body");
  const JsonField fields(object);
  request.custom_id = fields.text("custom_id");
  if (!request.custom_id) reject("custom_id", "custom_id is required");
  if (fields.text("method").value_or("POST") != "POST") reject("method", "method must be POST");
  request.url = without_spare_slashes(parse_target(fields.text("url").value_or("")).path);
  if (std::ranges::count(kRoutes, request.url) == 0) {
    reject("url", "url must be one of {}, not '{:.200}'", fmt::join(kRoutes, ", "), request.url);
  }
  const Json* body = fields.object("body");
  if (body == nullptr) reject("body", "body is required");
  if (fields["body"].boolean("stream").value_or(false)) {
    reject("body.stream", "a batch cannot stream; leave stream out");
  }
  request.body = to_text(*body);
}

Json error_of(const RecordLabel& label, const BatchFault& fault) {
  return {{"code", fault.code},
          {"message", fault.message},
          {"param", fault.param.empty() ? Json() : Json(fault.param)},
          {"line", label.line}};
}

std::string record_text(const RecordLabel& label, std::string_view response, const Json& error) {
  return fmt::format("{}{}\",\"custom_id\":{},\"response\":{},\"error\":{}}}\n", kRecordStart,
                     label.id, to_text(label.custom_id ? Json(*label.custom_id) : Json()), response,
                     to_text(error));
}

/// The parser was given one line, and calls it the first.
std::string without_line_number(std::string message) {
  constexpr std::string_view kFirstLine = "line 1, ";
  const std::size_t start = message.find(kFirstLine);
  return start == std::string::npos ? message : message.erase(start, kFirstLine.size());
}

}  // namespace

BatchRequest read_request(std::string_view line) {
  BatchRequest request;
  try {
    read_fields(parse_json(line, "the line"), request);
  } catch (const RequestError& error) {
    request.fault = {"invalid_request", error.what(), error.field()};
  } catch (const Error& error) {
    request.fault = {"invalid_json_line", without_line_number(error.what()), ""};
  }
  return request;
}

std::string record_of(const RecordLabel& label, const BatchFault& fault) {
  return record_text(label, "null", error_of(label, fault));
}

std::string record_of(const RecordLabel& label, const ResponsePart& response) {
  return record_text(
      label,
      fmt::format(R"({{"status_code":{},"request_id":"req_{}","body":{}}})",
                  static_cast<int>(response.status), label.id, response.body),
      response.status == HttpStatus::kOk ? Json() : error_of(label, fault_of(response)));
}

BatchFault fault_of(const ResponsePart& response) {
  const Json body = parse_json(response.body, "the response");
  const JsonField error(body.at("error"));
  return {"invalid_request", error.text("message").value_or(""), error.text("param").value_or("")};
}

std::optional<StoredRecord> read_record(std::string_view line) try {
  const Json record = parse_json(line, "the record");
  const auto id = record.at("id").get<std::string>();
  if (!id.starts_with(kIdPrefix)) return std::nullopt;
  const bool is_error = !record.at("error").is_null();
  return StoredRecord{
      id.substr(kIdPrefix.size()), is_error,
      is_error ? "" : record.at("response").at("body").at("model").get<std::string>()};
} catch (const Error&) {
  return std::nullopt;
} catch (const Json::exception&) {
  return std::nullopt;
}

}  // namespace sailfin::terminal
