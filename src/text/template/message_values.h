#pragma once

#include <vector>

#include "text/template/messages.h"
#include "text/template/value.h"

namespace sailfin {

/// What a template reads: a list of dicts in OpenAI's present shape.
jinja::Value write_messages(const std::vector<Message>& messages, const MessageShape& shape);

}  // namespace sailfin
