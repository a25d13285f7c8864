#pragma once

#include "sailfin/engine.h"
#include "server/http/http.h"

namespace sailfin {

/// Gives a load balancer that asks for it the engine's load in a header of the response, in the
/// format of Open Request Cost Aggregation (ORCA). The engine must outlive the result.
HttpHandler with_load_reports(HttpHandler handler, const Engine& engine);

}  // namespace sailfin
