#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "chat/syntax/format.h"

namespace sailfin {

/// Calls that are `begin`, a head with the tool's name, a JSON object and `end`, in a section that
/// lies between `open` and `close`.
struct MarkedCalls {
  std::string_view open;
  std::string_view close;
  std::string_view begin;
  std::string_view end;
  /// Gives nothing for text that is no head.
  std::string_view (*name_in)(std::string_view head) = nullptr;

  /// This must outlive the reader.
  std::unique_ptr<CallReader> reader() const;
  // As in CallFormat, given a tag for each tool.
  Json section(const std::vector<Json>& calls, std::string_view separator,
               const CallRules& rules) const;
  Json text_with(const Json& section) const;
};

}  // namespace sailfin
