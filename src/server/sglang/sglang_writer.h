#pragma once

#include <memory>

#include "server/reply/output_writer.h"
#include "server/sglang/sglang_request.h"

namespace sailfin {

/// The reply of /generate. Each event of its stream repeats all that a choice has so far.
std::unique_ptr<OutputWriter> make_sglang_writer(SglangReplyOptions options);

}  // namespace sailfin
