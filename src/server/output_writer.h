#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <vector>

#include "sailfin/output.h"
#include "server/http.h"

namespace sailfin {

/// Turns a request's Outputs into a reply: one JSON body, or server-sent events.
class OutputWriter {
 public:
  explicit OutputWriter(bool is_stream) : is_stream_(is_stream) {}
  virtual ~OutputWriter() = default;

  /// What can be sent now that `outputs` have come. Not to be called after a last part.
  std::optional<ResponsePart> write(std::vector<Output> outputs);
  bool is_stream() const { return is_stream_; }

 private:
  /// Whether it holds all Outputs until the end.
  virtual bool keeps_all() const { return !is_stream_; }
  /// Takes in an Output that is no error. In a stream, it may append events.
  virtual void add(Output output, std::string& events) = 0;
  virtual bool is_complete() const = 0;
  virtual std::string whole_body() = 0;
  /// In a stream, appends the events that follow a run of Outputs.
  virtual void append_after_run(std::string& events) = 0;

  ResponsePart stream_part(std::string events, bool is_last);
  ResponsePart fault_part(std::string events, ResponsePart error);

  bool is_stream_;
  bool has_sent_head_ = false;
  std::size_t kept_bytes_ = 0;
};

}  // namespace sailfin
