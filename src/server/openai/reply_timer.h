#pragma once

#include <chrono>
#include <cstdint>
#include <optional>

#include "core/json.h"
#include "sailfin/output.h"

namespace sailfin {

/// Times the one choice of a reply, for vLLM's `metrics` object.
class ReplyTimer {
 public:
  using Time = std::chrono::steady_clock::time_point;

  explicit ReplyTimer(Time submission) : submission_(submission) {}

  void observe(const Output& output);
  /// The latest Output has given a stream some content.
  void note_content();

  /// What could not be measured is null, or in a stream left out.
  Json metrics(bool is_stream) const;

 private:
  Time submission_;
  Time scheduled_;
  std::optional<Time> first_;
  std::optional<Time> first_content_;
  Time last_;
  std::int64_t tokens_ = 0;
};

}  // namespace sailfin
