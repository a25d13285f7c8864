#pragma once

#include <chrono>
#include <thread>

#include "server/metrics/metrics.h"

namespace sailfin {

/// Logs the throughput and the load of every period that had any, until the thread is destroyed.
std::jthread start_load_log(const Engine& engine, const Metrics& metrics,
                            std::chrono::duration<double> period);

}  // namespace sailfin
