#pragma once

#include <string>

#include "server/pooling/pooling_request.h"

namespace sailfin {

/// The body for a result that has no error.
std::string write_pooling_reply(const PoolingReply& reply, const PoolingResult& result);

}  // namespace sailfin
