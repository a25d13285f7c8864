#pragma once

#include <memory>

#include "sailfin/engine.h"
#include "server/fleet/fleet_config.h"
#include "server/hand_over.h"

namespace sailfin {

class Metrics;

/// The sides that `config` asks for. The engine must outlive the result. Throws Error.
std::unique_ptr<HandOver> open_page_exchange(Engine& engine, const TransferConfig& config,
                                             const std::shared_ptr<Metrics>& metrics);

}  // namespace sailfin
