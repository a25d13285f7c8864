#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "server/http/http.h"

// The lines of OpenAI's batch files.
namespace sailfin::terminal {

/// How every record starts. Its id follows, up to a quote.
inline constexpr std::string_view kRecordStart = R"({"id":"batch_req_)";

struct BatchFault {
  std::string code;
  std::string message;
  /// The field at fault, or empty.
  std::string param;
};

/// A line of the input.
struct BatchRequest {
  std::optional<std::string> custom_id;
  std::string url;
  std::string body;
  /// Why it cannot be sent.
  std::optional<BatchFault> fault;
};

BatchRequest read_request(std::string_view line);

/// What a record says of its request.
struct RecordLabel {
  std::string id;
  std::int64_t line = 0;
  std::optional<std::string> custom_id;
};

// Lines of the output, with their ends.
std::string record_of(const RecordLabel& label, const BatchFault& fault);
std::string record_of(const RecordLabel& label, const ResponsePart& response);

/// The message and the field in the body of a response that is no success.
BatchFault fault_of(const ResponsePart& response);

/// What resuming needs of a line of the output.
struct StoredRecord {
  std::string id;
  bool is_error = false;
  /// Empty for an error.
  std::string model;
};

/// Nothing if the line is no record.
std::optional<StoredRecord> read_record(std::string_view line);

}  // namespace sailfin::terminal
