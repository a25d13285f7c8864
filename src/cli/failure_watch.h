#pragma once

#include <chrono>
#include <string>
#include <thread>

#include "sailfin/engine.h"

namespace sailfin {

/// Ends the process at once, as a rank that hangs cannot be joined.
[[noreturn]] void exit_for_failure(const std::string& reason);

/// Ends the process soon after the engine fails, so that whatever runs it can start another.
/// The engine must outlive the thread.
std::jthread start_failure_watch(const Engine& engine);

/// For a server that has cancelled all requests. Waits for the last step, and ends the process if
/// the engine fails meanwhile, or if what is left to do at the exit takes longer than `patience`.
void watch_exit(const Engine& engine, std::chrono::duration<double> patience);

}  // namespace sailfin
