#include "server/openai/reply_timer.h"

#include <nlohmann/json.hpp>

#include <algorithm>

namespace sailfin {
namespace {

double milliseconds(ReplyTimer::Time from, ReplyTimer::Time until) {
  return std::chrono::duration<double, std::milli>(until - from).count();
}

}  // namespace

void ReplyTimer::observe(const Output& output) {
  scheduled_ = std::max(output.scheduled_at, submission_);
  if (!first_) first_ = output.made_at;
  last_ = output.made_at;
  tokens_ += std::ssize(output.tokens);
}

void ReplyTimer::note_content() {
  if (!first_content_) first_content_ = last_;
}

Json ReplyTimer::metrics(bool is_stream) const {
  constexpr double kMillisecondsPerSecond = 1000;
  Json json = Json::object();
  const auto add = [&](const char* name, bool is_known, double value) {
    if (is_known || !is_stream) json[name] = is_known ? Json(value) : Json();
  };
  const Time first = first_.value_or(last_);
  add("time_to_first_token_ms", tokens_ > 0, milliseconds(scheduled_, first));
  add("time_to_first_content_token_ms", first_content_.has_value(),
      milliseconds(scheduled_, first_content_.value_or(last_)));
  add("generation_time_ms", tokens_ > 0, milliseconds(first, last_));
  add("queue_time_ms", true, milliseconds(submission_, scheduled_));
  add("mean_itl_ms", tokens_ > 1,
      milliseconds(first, last_) / std::max<std::int64_t>(tokens_ - 1, 1));
  add("tokens_per_second", last_ > scheduled_,
      kMillisecondsPerSecond * tokens_ / milliseconds(scheduled_, last_));
  return json;
}

}  // namespace sailfin
