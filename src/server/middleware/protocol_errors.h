#pragma once

#include "server/http/http.h"

namespace sailfin {

/// Gives each error of `handler` the shape of its route's Protocol. It goes outermost, so that the
/// key check and admission need know only one shape.
HttpHandler with_protocol_errors(HttpHandler handler);

}  // namespace sailfin
