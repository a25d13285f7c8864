#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "text/template/repairs.h"

namespace sailfin {

/// A copy of a chat with a short mark in the place of each thing that must reach the model. What a
/// template makes of it shows what that template would drop, which the real texts could not: they
/// may be altered, or occur elsewhere.
class MarkedChat {
 public:
  explicit MarkedChat(Chat chat);

  Chat& chat() { return chat_; }
  const Chat& chat() const { return chat_; }
  std::size_t mark_count() const { return fields_.size(); }

  /// The fields of the request whose marks `prompt` lacks.
  std::vector<std::string> missing_from(std::string_view prompt) const;

 private:
  std::string mark_for(std::string field);
  void mark_message(Message& message, const std::string& path, bool marks_name);
  void mark_tools(Json& tools, const std::string& path);

  Chat chat_;
  std::vector<std::string> fields_;
};

}  // namespace sailfin
