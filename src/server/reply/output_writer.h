#pragma once

#include <cstddef>
#include <deque>
#include <optional>
#include <string>
#include <vector>

#include "sailfin/output.h"
#include "server/api_error.h"
#include "server/http/http.h"

namespace sailfin {

/// Turns a request's Outputs into a reply: one JSON body, or server-sent events. It ends with an
/// error a reply that would take more than kMaxReplyMemory.
class OutputWriter {
 public:
  OutputWriter(bool is_stream, std::size_t choices_per_prompt,
               const Protocol& protocol = kCompletionsProtocol)
      : is_stream_(is_stream), choices_per_prompt_(choices_per_prompt), protocol_(protocol) {}
  virtual ~OutputWriter() = default;

  /// Takes a run of `outputs` from the front, which is all of them unless they make much text, and
  /// gives what can be sent now. Not to be called after a last part.
  std::optional<ResponsePart> write(std::deque<Output>& outputs);
  /// The last part, if the reply cannot go on. `events` go before it.
  ResponsePart end_with(ResponsePart error, std::string events = {});

  bool is_stream() const { return is_stream_; }
  /// At most this much is taken by what it holds, and then by the body that it has given.
  std::size_t memory() const;
  /// What the client called its constraint, for the error of an Output that blames it.
  void name_constraint(std::string field) { constraint_field_ = std::move(field); }

 protected:
  /// The text of a whole reply before and after its choices, which commas divide.
  struct Envelope {
    std::string opening;
    std::string closing;
  };

 private:
  struct Choice {
    /// Of the Outputs that have come and are not yet text.
    std::size_t held_bytes = 0;
    /// Once it has ended, unless the reply is a stream.
    std::string text;
  };

  /// Whether it holds a choice's Outputs until the last.
  virtual bool keeps_all() const { return !is_stream_; }
  /// Takes in an Output that is no error. In a stream, it may append events.
  virtual void add(Output output, std::string& events) = 0;
  virtual bool is_complete() const = 0;
  /// In a stream, appends the events that follow a run of Outputs.
  virtual void append_after_run(std::string& events) = 0;
  /// Outside a stream, the JSON of a choice that has ended. It frees the choice's Outputs.
  virtual std::string whole_choice(std::size_t index) = 0;
  virtual Envelope envelope() = 0;
  /// The events that end a stream which cannot go on.
  virtual std::string failure_events(const ApiError& error) {
    return last_events(error, protocol_);
  }

  /// False if the reply has grown too large.
  bool take_in(Output output, std::string& events);
  std::string whole_body();
  ResponsePart error_of(const Output& output) const;
  ResponsePart stream_part(std::string events, bool is_last);

  bool is_stream_;
  std::size_t choices_per_prompt_;
  const Protocol& protocol_;
  std::string constraint_field_ = "constraint";
  bool has_sent_head_ = false;
  std::vector<Choice> choices_;
  // The sums over those.
  std::size_t held_bytes_ = 0;
  std::size_t text_bytes_ = 0;
};

}  // namespace sailfin
