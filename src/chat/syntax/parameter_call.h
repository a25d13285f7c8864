#pragma once

#include <memory>
#include <string_view>

#include "chat/syntax/format.h"

namespace sailfin {

/// A call whose arguments each stand between a tag with their key and </parameter>. A string stands
/// unquoted and anything else as JSON, so types come from the tool's schema.
struct ParameterSyntax {
  /// Up to the name, which `>` follows.
  std::string_view function;
  std::string_view function_end;
  /// Up to the key.
  std::string_view parameter;
  /// What ends a block of calls.
  std::string_view close;
  bool quotes_names = false;
  /// A line break at each end of a value is no part of it.
  bool pads_values = false;
};

/// The models sometimes leave out a closing tag. Both arguments outlive the reader.
std::unique_ptr<CallReader> read_parameter_call(const ParameterSyntax& syntax, const Tools& tools);

}  // namespace sailfin
